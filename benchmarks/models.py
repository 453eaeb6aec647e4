"""Run model files on the fast engine, and compare 0.1 s of random excitations with OpenSim."""

import time
from pathlib import Path

import numpy as np
import typer
from support.timing import print_table

from locomotion import InputError, load_model
from locomotion.engine import make_engine
from locomotion.model.floor import place_on_floor
from locomotion.study.agreement import ACTION_REPEAT, sample_controls

STEP_COUNT = 10


def measure_model(path, num_envs):
    start_s, model, rng = time.perf_counter(), place_on_floor(load_model(path)), np.random.default_rng(1)
    try:
        fast = make_engine("fast", model, num_envs)
    except InputError as error:
        return {"Model": path.stem, "Start-up (s)": "", "Substep (ms)": "", "Worst error (rad)": str(error)}
    setup_s, reference, error_rad = time.perf_counter() - start_s, make_engine("opensim", model, num_envs), 0.0
    for step in range(STEP_COUNT):
        if step % ACTION_REPEAT == 0:
            controls = sample_controls(model, num_envs, rng) * np.linspace(0.2, 1, num_envs)
        for engine in (fast, reference):
            engine.excitations[:] = controls
            engine.integrate()
        error_rad = np.maximum(error_rad, abs(fast.state - reference.state)[: len(model.free_coordinates)].max())
    row = {"Model": path.stem, "Start-up (s)": f"{setup_s:.0f}", "Substep (ms)": f"{1000 * fast.substep_s:g}"}
    return row | {"Worst error (rad)": f"{error_rad:.4f}"}


def main(paths: list[Path], num_envs: int = 4):
    print_table("The largest error of a coordinate within 0.1 s", [measure_model(path, num_envs) for path in paths])


if __name__ == "__main__":
    typer.run(main)

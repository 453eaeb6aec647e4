"""Assemble the GPU kernels of the bundled tasks with ptxas, for an H100. It needs no GPU."""

import re
import subprocess
import tempfile
import time
from importlib.metadata import files
from pathlib import Path

import torch
import typer
from support.timing import print_table

import locomotion
from locomotion.compiler.backends.cuda import CudaBackend
from locomotion.compiler.backends.cuda.lowering import generate_ptx

PTXAS = next(path.locate() for path in files("triton") if path.name == "ptxas")
COLUMNS = {
    "Registers": r"Used (\d+) registers",
    "Stack (bytes)": r"(\d+) bytes stack frame",
    "Spills (bytes)": r"(\d+) bytes spill stores",
}


class AssemblingDriver:
    device, generate_code = torch.device("cpu"), staticmethod(generate_ptx)

    def __init__(self):
        self.reports, self.time_s = "", 0.0

    def load_function(self, code):
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "kernel.ptx").write_bytes(code)
            start_s, command = time.perf_counter(), [PTXAS, "--gpu-name=sm_90", "--verbose", "kernel.ptx"]
            report = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stderr
        self.time_s += time.perf_counter() - start_s
        self.reports += report


def measure_task(task, differentiable, **options):
    env = locomotion.make_tensor_env(f"locomotion/{task}-v0", 1, differentiable=differentiable, **options)
    env.reset(seed=1)
    env.batch.get_step_program(CudaBackend(1, driver := AssemblingDriver()))
    maxima = {name: max(map(int, re.findall(pattern, driver.reports))) for name, pattern in COLUMNS.items()}
    return {"Task": task, "Gradients": "yes" if differentiable else "no", **maxima, "ptxas (s)": f"{driver.time_s:.0f}"}


def main(motion: str = "", gradients_of: str = "Prosthetics"):
    """`motion` is a table of coordinates for the tracking task, and `gradients_of` names the tasks to differentiate."""
    tasks = {"Prosthetics": {}, "Run": {}, "Walk": {}} | ({"Track": {"motion": motion}} if motion else {})
    rows = [measure_task(task, x, **options) for task, options in tasks.items() for x in {False, task in gradients_of}]
    print_table("The maximum over each task's kernels, and their total time", rows)


if __name__ == "__main__":
    typer.run(main)

"""Compare the report's joint moments and metabolic energy with OpenSim's tools."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from support.gait_lab import add_probe, compute_moment_errors, integrate_probe_j, run_inverse_dynamics_tool, slice_steps
from support.timing import print_table

import locomotion
from locomotion.engine import STEP_S
from locomotion.gait import Gait
from locomotion.motion.filtering import DEFAULT_LOWPASS_HZ

PROBED_STEP_COUNT = 100


def compare_with_opensim(gait: Gait) -> dict[str, float]:
    """Return each comparison's relative difference."""
    report, measured = locomotion.report(gait), replace(gait, episode=None, measured_loads=gait.loads)
    filtered_errors = compute_moment_errors(
        locomotion.report(measured).joint_moments, run_inverse_dynamics_tool(gait, DEFAULT_LOWPASS_HZ)
    )
    differences = {"Moments as a measured motion and the inverse dynamics tool, both at 6 Hz": filtered_errors.max()}
    if gait.episode:
        exact_errors = compute_moment_errors(report.joint_moments, run_inverse_dynamics_tool(gait))
        differences["Moments from exact accelerations and that tool, unfiltered"] = exact_errors.max()
        part = slice_steps(gait, 0, min(PROBED_STEP_COUNT, len(gait.time_s) - 1))
        actual_j = locomotion.report(part).metabolic_power.sum().sum() * STEP_S
        expected_j = integrate_probe_j(
            part, add_probe(gait.model.source, 1e6 * report.energy["specific tension (MPa)"])
        )
        differences[f"Metabolic energy and the probe's integral over {part.duration_s:g} s"] = actual_j / expected_j - 1
    return differences


def main(
    source: Annotated[str, typer.Argument(help="A gait file, a policy or a motion.")] = "prosthetics",
    model: str | None = None,
    forces: Path | None = None,
) -> None:
    gait = locomotion.load_gait(source, model=model, forces=forces)
    differences = compare_with_opensim(gait).items()
    print_table(gait.title, [{"Comparison": name, "Difference": f"{100 * abs(x):.2g}%"} for name, x in differences])


if __name__ == "__main__":
    typer.run(main)

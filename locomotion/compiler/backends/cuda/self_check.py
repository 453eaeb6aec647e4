"""Compare a kernel on a device with the same kernel on the CPU."""

from typing import Any

import numpy as np
import torch

from locomotion.compiler.backend import Backend, Program, Stage
from locomotion.compiler.backends.cpu import CpuBackend

CHECKED_ENV_COUNT = 16
_TOLERANCE = 0.01  # of each row's magnitude plus 1: stiff contact amplifies rounding, and a fault is far larger
_GRADIENT_FLOOR = 1e-3  # of an environment's largest gradient, since small ones are differences of large terms


def validate_kernel(stage: Stage, backend: Backend, program: Program, sample: np.ndarray) -> None:
    """Raise unless `program` gives what `stage` gives on the CPU, in most of the sample's environments."""
    host = CpuBackend(backend.num_envs)
    expected_results = _run_both_passes(stage, host, host.link([stage]), sample)
    for name, actual in _run_both_passes(stage, backend, program, sample).items():
        expected = expected_results[name]
        magnitudes = np.nan_to_num(np.abs(expected), posinf=0.0)
        scales = 1 + magnitudes + _GRADIENT_FLOOR / _TOLERANCE * (name == "gradients") * magnitudes.max(0)
        with np.errstate(invalid="ignore"):
            is_equal = (actual == expected) | np.isnan(expected) | (np.abs(actual - expected) < _TOLERANCE * scales)
        if is_equal.all(0).mean() < 0.5:
            row = int(is_equal.sum(1).argmin())
            column = int(is_equal[row].argmin())
            raise RuntimeError(
                f"a GPU kernel failed its self-check: row {row} of its {name} is {actual[row, column]:g}, and the CPU "
                f"gives {expected[row, column]:g}. Update the driver, or set device = 'cpu'"
            )


def _run_both_passes(stage: Stage, backend: Backend, program: Program, sample: np.ndarray) -> dict[str, np.ndarray]:
    def allocate(row_count: int, values: Any) -> Any:
        buffer = backend.allocate(row_count or 1)
        torch.as_tensor(buffer)[:, : backend.num_envs] = torch.as_tensor(values)
        return buffer

    def read(buffer: Any) -> np.ndarray:
        return torch.as_tensor(buffer)[:, : backend.num_envs].cpu().numpy().copy()

    state, tape = allocate(len(sample), sample), allocate(program.tape_row_count, 0.0)
    outputs = program.run(state, tape)
    results = {"state": read(state)} | ({"outputs": read(outputs)} if stage.kernel.output_row_count else {})
    if len(stage.kernel.addresses) > 1:
        gradients = allocate(len(sample), 1.0)
        program.run_backward(state, tape, gradients, allocate(len(outputs), 1.0))
        results["gradients"] = read(gradients)
    return results

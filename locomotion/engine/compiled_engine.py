"""The `fast` engine: the model's physics, traced and compiled to float32."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from locomotion.compiler.backend import Stage
from locomotion.compiler.backends.cpu import CpuBackend, CpuKernel
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.compiler.graph import Scalar
from locomotion.compiler.inlining import InlinedFunction
from locomotion.compiler.tracing import Fields, Updates, get_first_item, get_loop_items
from locomotion.engine.default_substep import DEFAULT_SUBSTEP_S, select_substep_s
from locomotion.engine.interface import STEP_S, Engine
from locomotion.engine.validation import validate_model
from locomotion.errors import InputError
from locomotion.model.description import Model
from locomotion.physics.signals import compute_signals
from locomotion.physics.system import MultibodySystem

SUBSTEP_RANGE_S = (1e-6, 0.0025)
_STIFF_FIRST_SUBSTEP_S, _STIFF_SUBSTEP_COUNT = 2e-6, 28


class CompiledEngine(Engine):
    """The substep is shortened, if necessary, to divide a step. By default, it is selected for the model."""

    def __init__(
        self,
        model: Model,
        num_envs: int,
        extra_fields: Mapping[str, float],
        substep_s: float | None = None,
        threads: int | None = None,
    ) -> None:
        if substep_s is None:
            substep_s = select_substep_s(model, lambda count, length_s: CompiledEngine(model, count, {}, length_s, 1))
        low, high = SUBSTEP_RANGE_S
        if not low <= substep_s <= high:
            raise InputError(f"substep_s must be from {low} to {high} seconds, not {substep_s}")
        validate_model(model, substep_s)
        super().__init__(model, CpuBackend(num_envs, threads or get_cpu_count()), extra_fields)
        self.compute_signals = _inline_signals(model, self.physics_field_names)
        self.substep_s = substep_s

    def make_integration_stages(self, mask: str, *, stiff: bool = False, differentiable: bool = False) -> list[Stage]:
        mask_row, fields = self.field_indices[mask], self.physics_field_names
        substeps_s = _grow_substeps(self.substep_s) if stiff else _divide_evenly(STEP_S, self.substep_s)
        items = substeps_s.astype(np.float32)
        if not differentiable:
            return [Stage(_compile_step(self.model, fields), mask_row, items, is_sparse=stiff)]
        # One stage for each substep puts each intermediate state on the tape.
        kernel = _compile_substep(self.model, fields, None if stiff else float(items[0]))
        return [Stage(kernel, mask_row, items[index:]) for index in range(len(items))]


@functools.lru_cache(maxsize=4)
def _inline_signals(model: Model, field_names: tuple[str, ...]) -> InlinedFunction:
    return InlinedFunction(functools.partial(compute_signals, MultibodySystem(model)), field_names)


@functools.lru_cache(maxsize=16)  # tracing takes most of the time of making an environment
def _compile_step(model: Model, field_names: tuple[str, ...]) -> CpuKernel:
    def integrate(fields: Fields) -> Updates:
        return MultibodySystem(model).advance(fields, get_loop_items(fields))

    return CpuBackend.compile(integrate, field_names)


@functools.lru_cache(maxsize=16)
def _compile_substep(model: Model, field_names: tuple[str, ...], substep_s: float | None) -> CpuKernel:
    """Without `substep_s`, the substep is the stage's first item."""

    def integrate(fields: Fields) -> Updates:
        length_s: Scalar = substep_s or get_first_item(fields)
        return MultibodySystem(model).advance(fields, [length_s])

    return CpuBackend.compile(integrate, field_names, differentiable=True)


def _divide_evenly(duration_s: float, max_substep_s: float) -> np.ndarray:
    count = math.ceil(duration_s / max_substep_s - 1e-6)
    return np.full(count, duration_s / count)


def _grow_substeps(max_substep_s: float) -> np.ndarray:
    """Start with tiny substeps, for a muscle that exerts a hundred kilonewtons for under a millisecond."""
    growing_s = np.geomspace(_STIFF_FIRST_SUBSTEP_S, DEFAULT_SUBSTEP_S, _STIFF_SUBSTEP_COUNT)
    refinement = len(_divide_evenly(DEFAULT_SUBSTEP_S, max_substep_s))
    remaining_s = _divide_evenly(STEP_S - growing_s.sum(), max_substep_s)
    return np.concatenate([np.repeat(growing_s / refinement, refinement), remaining_s])

"""A measured motion to follow, with each coordinate's error from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import floor, gather, where
from locomotion.mdp.commands import INITIAL_STRIDE_SPEED, Command
from locomotion.mdp.events import FieldValues, Sampler
from locomotion.mdp.initial_states import States
from locomotion.mdp.signals import STEPS, Signals
from locomotion.model import Model
from locomotion.model.signals import AXES, SignalSpec, make_vector_specs

PROGRESS = "target.progress"
_FIRST_SAMPLE = "target.first_sample"
_MIN_REMAINING_STEPS = 20
_ERROR_NAMES = {"pos": "error", "vel": "speed_error"}


def list_tracked_coordinates(model: Model) -> list[str]:
    """Return all but the horizontal translations, which drift, and the coordinates that follow another."""
    excluded = [name for axis, name in model.root_translations.items() if axis != "y"]
    excluded += [coupler.dependent for coupler in model.couplers]
    return [name for name in model.free_coordinates if name not in excluded]


@dataclass(frozen=True, eq=False)
class MotionCommand(Command):
    """`target.<coordinate>.error` and `.speed_error` are the motion's values minus the model's."""

    model: Model
    targets: States
    """Each free coordinate's `.pos` and `.vel` at every 10 ms step."""
    initial_states: States
    """At every step, the state that an episode starts from."""
    follows_initial_stride: bool = False
    """Whether a mid-stride episode starts at a random step, and the others keep their initial noise."""

    @property
    def step_count(self) -> int:
        return len(next(iter(self.targets.values()))) - 1

    def get_specs(self) -> list[SignalSpec]:
        specs = [*make_vector_specs("target.vel", "m/s", "vector", ("target_vel",))]
        specs.append(SignalSpec(PROGRESS, "1", key=("targets", "progress")))
        for coordinate in list_tracked_coordinates(self.model):
            unit = "rad" if self.model.coordinates[coordinate].rotational else "m"
            for label, suffix in zip(_ERROR_NAMES.values(), ("", "/s"), strict=True):
                name = f"{coordinate}.{label}"
                specs.append(SignalSpec(f"target.{name}", unit + suffix, "joint", "unknown", key=("targets", name)))
        return specs

    def get_fields(self, model: Model) -> dict[str, float]:
        return {_FIRST_SAMPLE: 0.0}

    def reset(self, signals: Signals, sample: Sampler) -> FieldValues:
        first = {name: float(values[0]) for name, values in self.initial_states.items()}
        if not self.follows_initial_stride:
            return dict(first)
        is_mid_motion, defaults = signals[INITIAL_STRIDE_SPEED] > 0, self.model.get_default_state()
        row = where(is_mid_motion, floor(sample() * max(self.step_count - _MIN_REMAINING_STEPS, 0)), 0.0)
        fields = {name: gather(self._initial_table, row, column) for column, name in enumerate(self.initial_states)}
        for name in (name for name in fields if name.endswith(".vel")):
            fields[name] = fields[name] + where(is_mid_motion, 0.0, signals[name] - defaults[name])
        return fields | {_FIRST_SAMPLE: row}

    def compute(self, signals: Signals) -> FieldValues:
        row = signals[_FIRST_SAMPLE] + signals[STEPS]
        targets = {name: gather(self._target_table, row, column) for column, name in enumerate(self.targets)}
        values: FieldValues = {PROGRESS: row / self.step_count}
        for axis in AXES:
            values[f"target.vel.{axis}"] = targets.get(f"{self.model.root_translations.get(axis)}.vel", 0.0)
        for coordinate in list_tracked_coordinates(self.model):
            for quantity, label in _ERROR_NAMES.items():
                name = f"{coordinate}.{quantity}"
                values[f"target.{coordinate}.{label}"] = targets[name] - signals[name]
        return values

    def is_finished(self, signals: Signals) -> Scalar:
        return signals[_FIRST_SAMPLE] + signals[STEPS] >= self.step_count

    def for_training(self, speed_range_m_per_s: tuple[float, float] | None, interval_scale: float) -> Self:
        return replace(self, follows_initial_stride=True)

    @cached_property
    def _target_table(self) -> np.ndarray:
        return np.column_stack(list(self.targets.values()))

    @cached_property
    def _initial_table(self) -> np.ndarray:
        return np.column_stack(list(self.initial_states.values()))

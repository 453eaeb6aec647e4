"""Commands: the goals of a task, as signals that rewards and observations read."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import count_below, sin_cos, where
from locomotion.errors import InputError
from locomotion.mdp.events import Event, FieldValues, Sampler, Schedules, broadcast_reset_option
from locomotion.mdp.signals import STEPS, Signals
from locomotion.model import Model
from locomotion.model.signals import AXES, SignalSpec, make_vector_specs

INITIAL_STRIDE_SPEED = "initial_state.stride_speed"
"""The field with the speed in m/s of an episode that starts mid-stride, and 0 for one that starts standing."""
SPRINT_SPEED_M_PER_S, MAX_SPEED_M_PER_S = 3.0, 10.0
CHANGE_COUNT = 4
"""A fifth change within 1,000 steps would be 13 standard deviations early."""
_MEAN_INTERVAL_STEPS, _SCHEDULE_LENGTH = 300, 1001
_MAX_STRIDE_HEADING_RAD, _MAX_ELAPSED_STEPS = 0.3, 250


def validate_speed_range(name: str, speeds_m_per_s: tuple[float, float] | None) -> None:
    """For a config's validator, which reports a `ValueError` with its source."""
    if speeds_m_per_s and not 0 < speeds_m_per_s[0] <= speeds_m_per_s[1] <= MAX_SPEED_M_PER_S:
        raise ValueError(f"{name} = {list(speeds_m_per_s)}: expected 0 < min <= max <= {MAX_SPEED_M_PER_S:g}")


class Command(Event, ABC):
    """An event that also provides signals."""

    @abstractmethod
    def get_specs(self) -> list[SignalSpec]: ...

    def compute(self, signals: Signals) -> FieldValues:
        """Return those of its signals that are not fields."""
        return {}

    def is_finished(self, signals: Signals) -> Scalar:
        """Return whether it has run out, which truncates the episode."""
        return False

    def for_training(self, speed_range_m_per_s: tuple[float, float] | None, interval_scale: float) -> Self:
        """Return the command with a training task's range of speeds, and scale of the time between changes."""
        return self


@dataclass(frozen=True)
class UniformCommand(Command):
    """The signal `target.<name>`, sampled for each episode."""

    name: str
    low: float
    high: float
    unit: str = "1"

    def get_specs(self) -> list[SignalSpec]:
        return [SignalSpec(f"target.{self.name}", self.unit, key=("targets", self.name))]

    def get_fields(self, model: Model) -> dict[str, float]:
        return {f"target.{self.name}": self.low}

    def reset(self, signals: Signals, sample: Sampler) -> FieldValues:
        return {f"target.{self.name}": self.low + (self.high - self.low) * sample()}


@dataclass(frozen=True)
class VelocityCommand(Command):
    """The signal `target.vel`. With `changes`, it follows the random walk of the 2018 challenge's second round."""

    speed_m_per_s: float = 1.25
    changes: bool = False
    speed_range_m_per_s: tuple[float, float] | None = None
    """If given, each episode's first speed is sampled from this."""
    interval_scale: float = 1.0
    """Multiplies the time until each change."""
    follows_initial_stride: bool = False
    """Whether a mid-stride episode starts partway through a target at its own speed, with a random heading."""
    option_name = "targets"

    def get_specs(self) -> list[SignalSpec]:
        # The first round's state dictionary has no target, so a missing target means the sprint.
        is_sprint = not self.changes and self.speed_m_per_s == SPRINT_SPEED_M_PER_S
        specs = make_vector_specs("target.vel", "m/s", "vector", ("target_vel",))
        return [
            replace(spec, default=default, key=None if is_sprint else spec.key)
            for spec, default in zip(specs, (SPRINT_SPEED_M_PER_S, 0.0, 0.0), strict=True)
        ]

    def get_fields(self, model: Model) -> dict[str, float]:
        fields = {"target0.x": self.speed_m_per_s, "target0.y": 0.0, "target0.z": 0.0}
        for change in range(1, CHANGE_COUNT + 1):
            fields |= {f"target{change}.step": math.inf, f"target{change}.x": 0.0, f"target{change}.z": 0.0}
        return fields

    def reset(self, signals: Signals, sample: Sampler) -> FieldValues:
        # Sampled even if unused, so that a seed gives the same model parameters in both rounds.
        change_samples = [(sample(), sample(), sample()) for _ in range(CHANGE_COUNT)]
        speed_m_per_s, heading_rad, step = self.speed_m_per_s, 0.0, 0.0
        if self.changes and self.follows_initial_stride:
            is_mid_stride = signals[INITIAL_STRIDE_SPEED] > 0
            speed_m_per_s = where(is_mid_stride, signals[INITIAL_STRIDE_SPEED], speed_m_per_s)
            heading_rad = is_mid_stride * (2 * sample() - 1) * _MAX_STRIDE_HEADING_RAD
            step = is_mid_stride * sample() * -_MAX_ELAPSED_STEPS
        if self.speed_range_m_per_s:
            low, high = self.speed_range_m_per_s
            speed_m_per_s = low + (high - low) * sample()
        fields = _resolve_velocity(0, speed_m_per_s, heading_rad)
        for change, (interval, acceleration, turn) in enumerate(change_samples if self.changes else (), start=1):
            step = step + count_below(_compute_interval_cdf(), interval)
            speed_m_per_s = speed_m_per_s + (acceleration - 0.5)
            heading_rad = heading_rad + (turn - 0.5) * math.pi / 4
            fields |= _resolve_velocity(change, speed_m_per_s, heading_rad)
            fields[f"target{change}.step"] = step * self.interval_scale
        return fields

    def compute(self, signals: Signals) -> FieldValues:
        target = {axis: signals[f"target0.{axis}"] for axis in AXES}
        for change in range(1, CHANGE_COUNT + 1):
            has_changed = signals[STEPS] >= signals[f"target{change}.step"]
            target |= {axis: where(has_changed, signals[f"target{change}.{axis}"], target[axis]) for axis in "xz"}
        return {f"target.vel.{axis}": speed for axis, speed in target.items()}

    def for_training(self, speed_range_m_per_s: tuple[float, float] | None, interval_scale: float) -> Self:
        return replace(
            self,
            speed_range_m_per_s=speed_range_m_per_s or self.speed_range_m_per_s,
            interval_scale=self.interval_scale * interval_scale,
            follows_initial_stride=True,
        )

    def parse_option(self, value: Any, num_envs: int) -> Schedules:
        if not self.changes:
            raise InputError("reset has no option 'targets' in this task, whose target is constant")
        targets = broadcast_reset_option("targets", value, (_SCHEDULE_LENGTH, 3), num_envs)
        no_changes = {f"target{change}.step": np.full((num_envs, 1), math.inf) for change in range(1, CHANGE_COUNT + 1)}
        return no_changes | {f"target0.{axis}": targets[:, :, index] for index, axis in enumerate(AXES)}


def _resolve_velocity(index: int, speed_m_per_s: Scalar, heading_rad: Scalar) -> FieldValues:
    sin, cos = sin_cos(heading_rad)
    return {f"target{index}.x": speed_m_per_s * cos, f"target{index}.z": speed_m_per_s * sin}


@functools.cache
def _compute_interval_cdf() -> np.ndarray:
    """The Poisson distribution function. Importing it from SciPy would add 0.2 s to the first reset."""
    ratios = _MEAN_INTERVAL_STEPS / np.arange(1, 2 * _MEAN_INTERVAL_STEPS)
    return np.cumsum(np.cumulative_prod(ratios, include_initial=True)) * math.exp(-_MEAN_INTERVAL_STEPS)

"""A gait: one motion with its model and forces, either simulated or read from a file."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from locomotion.engine import STEP_S
from locomotion.errors import InputError
from locomotion.gait.simulated_loads import compute_simulated_loads
from locomotion.model import Model
from locomotion.model.signals import AXES
from locomotion.physics.poses import GroundReaction, Poses, get_activations, has_skeleton
from locomotion.tasks import AnyTaskConfig
from locomotion.tasks.track import TrackConfig


def list_actuator_names(model: Model) -> list[str]:
    """Return the names in action order."""
    return [actuator.name for actuator in model.actuators]


@dataclass(frozen=True, eq=False)
class Episode:
    """The inputs and the outcome of the simulation that produced a gait."""

    task: AnyTaskConfig
    model: Model
    """The task's model, before `settings` are applied."""
    engine: str
    seed: int | None
    """None if excitations were simulated with no sampled task, and so with no targets or rewards."""
    settings: dict[str, float]
    """The environment's parameters: muscle strengths, prosthesis properties and obstacle positions."""
    excitations: np.ndarray
    """Shape (samples - 1, actuators). Row i applies from sample i to the next."""
    targets: np.ndarray | None
    """Target velocities in m/s, shape (samples, 3)."""
    rewards: np.ndarray | None
    """Shape (samples - 1,)."""
    fell: bool


@dataclass(frozen=True, eq=False, repr=False)
class Gait:
    name: str
    model: Model
    """The model with the episode's `settings` applied."""
    time_s: np.ndarray
    """Strictly increasing, shape (samples,)."""
    states: dict[str, np.ndarray]
    """Those of `model.get_default_state()` that are known, each of shape (samples,), in SI units and radians."""
    episode: Episode | None = None
    """None for a motion read from a table."""
    measured_loads: dict[str, GroundReaction] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """The assumptions and omissions of the file reader."""
    has_centers_of_pressure: bool = True
    """If false, the points of `measured_loads` are placeholders, and joint moments are unknown."""

    @property
    def duration_s(self) -> float:
        return float(self.time_s[-1] - self.time_s[0])

    @cached_property
    def activations(self) -> dict[str, np.ndarray]:
        return get_activations(self.model, self.values)

    @cached_property
    def values(self) -> dict[str, np.ndarray]:
        """The states, excitations, obstacles and target, by the names that the engines use."""
        values = dict(self.states)
        if self.episode:
            values |= {
                name: np.full(len(self.time_s), self.episode.settings[name]) for name in self.model.parameter_defaults
            }
            excitations = np.concatenate([self.episode.excitations, self.episode.excitations[-1:]])
            values |= {
                f"{name}.excitation": excitations[:, i] for i, name in enumerate(list_actuator_names(self.model))
            }
            if self.episode.targets is not None:
                values |= {f"target.vel.{axis}": self.episode.targets[:, k] for k, axis in enumerate(AXES)}
        return values

    @cached_property
    def poses(self) -> Poses:
        if not has_skeleton(self.model):
            raise InputError(
                f"{self.name} can be replayed but not analyzed: only OpenSim supports some joints of its model "
                f"{self.model.name}. Its unsupported parts are: {', '.join(self.model.unsupported)}"
            )
        return Poses(self.model, self.values, len(self.time_s))

    @cached_property
    def loads(self) -> dict[str, GroundReaction]:
        """The ground reactions by side. Contact is stiff, so they are computed only for a simulation's poses."""
        return compute_simulated_loads(self) if self.episode else self.measured_loads

    @property
    def tracking_errors_deg(self) -> dict[str, float]:
        """Each angle's RMSE from the motion that the task tracked. Empty for any other task."""
        if not (self.episode and isinstance(self.episode.task, TrackConfig)):
            return {}
        return self.episode.task.compute_errors_deg(self.model, self.states, np.rint(self.time_s / STEP_S).astype(int))

    def crop(self, start_s: float | None, end_s: float | None) -> "Gait":
        """Return the samples from `start_s` to `end_s`, with their times unchanged. None is the gait's own end."""
        first_s, last_s = self.time_s[[0, -1]]
        start_s, end_s = first_s if start_s is None else start_s, last_s if end_s is None else end_s
        indices = np.flatnonzero((self.time_s >= start_s - 1e-9) & (self.time_s <= end_s + 1e-9))
        if len(indices) == len(self.time_s):
            return self
        if len(indices) < 2:
            raise InputError(
                f"start={start_s:g} s and end={end_s:g} s select {len(indices)} samples of {self.name}, "
                f"which runs from {first_s:g} to {last_s:g} s; expected at least 2"
            )
        episode = self.episode and replace(
            self.episode,
            excitations=self.episode.excitations[indices[:-1]],
            targets=None if self.episode.targets is None else self.episode.targets[indices],
            rewards=None if self.episode.rewards is None else self.episode.rewards[indices[:-1]],
            fell=self.episode.fell and bool(indices[-1] == len(self.time_s) - 1),
        )
        loads = {
            side: GroundReaction(load.force_n[indices], load.point_m[indices], load.torque_nm[indices])
            for side, load in self.measured_loads.items()
        }
        states = {name: values[indices] for name, values in self.states.items()}
        return replace(self, time_s=self.time_s[indices], states=states, episode=episode, measured_loads=loads)

    def require_episode(self, purpose: str) -> Episode:
        if self.episode is None:
            raise InputError(f"{self.name} is a motion with no excitations, so it cannot be {purpose}")
        return self.episode

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.notes])

    @property
    def title(self) -> str:
        text = f"{self.name}: {self.duration_s:.2f} s of the model {self.model.name}"
        if episode := self.episode:
            text += f" on the {episode.engine} engine"
            if episode.rewards is not None:
                text += f", seed {episode.seed}, score {episode.rewards.sum():,.1f}"
            text += ", ending in a fall" * episode.fell
        return text

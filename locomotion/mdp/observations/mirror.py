"""Left-right mirroring of observations and actions, derived from their names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from locomotion.errors import InputError
from locomotion.model import Model
from locomotion.model.sides import mirror_name
from locomotion.model.signals import Layout, SignalSpec, is_negated_by_mirror
from locomotion.model.symmetry import find_asymmetry

if TYPE_CHECKING:
    from locomotion.mdp.task import Task


@dataclass(frozen=True)
class MirrorPermutation:
    """Permutes the last axis of an array and negates some entries. It is its own inverse."""

    order: np.ndarray
    signs: np.ndarray
    offsets: np.ndarray | int = 0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values)[..., self.order] * self.signs + self.offsets


def get_mirror_sign(signal: SignalSpec) -> int | None:
    """Return 1 or -1, or None if the signal's symmetry is unknown."""
    if signal.kind == "unknown":
        return None
    if signal.kind == "scalar":
        return 1
    return -1 if (signal.axis == "z") != (signal.kind == "axial") else 1


def find_unpaired_parameters(model: Model, layout: Layout) -> list[str]:
    """Return the model parameters that mirroring cannot swap with those of the other side.

    The obstacle course has two: the strengths of one left and one right muscle. A mirrored transition is a true one
    only in an episode where each of them equals its value on the other side.
    """
    return [
        name
        for name in model.parameter_defaults
        if mirror_name(name) not in model.parameter_defaults
        or (name in layout.names and mirror_name(name) not in layout.names)
    ]


def make_mirror_permutations(task: Task, layout: Layout) -> tuple[MirrorPermutation, MirrorPermutation]:
    """Return the permutations of observations and of actions."""
    if reason := find_asymmetry(task.model):
        raise InputError(f"the model {task.model.name} cannot be mirrored: {reason}")
    configs = {motor: controller.model_dump() for motor, controller in task.controllers.items()}
    if unpaired := [motor for motor, config in configs.items() if configs.get(mirror_name(motor)) != config]:
        raise InputError(f"the controller of {unpaired[0]} cannot be mirrored: the other side has no equal one")
    indices, order, signs = {name: index for index, name in enumerate(layout.names)}, [], []
    for signal in layout:
        opposite_name = mirror_name(signal.name)
        if opposite_name not in indices and signal.name.endswith(".strength"):
            opposite_name = signal.name  # see `find_unpaired_parameters`
        if opposite_name not in indices:
            raise InputError(f"{signal.name} cannot be mirrored: the observation has no {opposite_name}")
        if get_mirror_sign(signal) is None:
            raise InputError(
                f"{signal.name} cannot be mirrored, since its symmetry is unknown. Give a feature "
                "mirror='same' or 'opposite', and mirror before standardizing"
            )
        order.append(indices[opposite_name])
        signs.append(get_mirror_sign(signal))
    actuator_names = [actuator.name for actuator in task.actuators]
    action_order = np.array([actuator_names.index(mirror_name(name)) for name in actuator_names])
    action_signs = [-1 if is_negated_by_mirror(actuator, task.model) else 1 for actuator in task.actuators]
    return (
        MirrorPermutation(np.array(order), np.array(signs, np.float32)),
        MirrorPermutation(action_order, np.array(action_signs, np.float32)),
    )

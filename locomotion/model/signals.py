"""The name, unit and frame of each signal of a model, and its key in osim-rl's state dictionary."""

import fnmatch
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from locomotion.errors import InputError, format_close_matches
from locomotion.model.description import Bushing, Contact, Floor, Force, Limit, Model, Motor, Muscle, PathSpring
from locomotion.model.sides import mirror_name

Kind = Literal["scalar", "position", "velocity", "vector", "axial", "unknown"]
Key = tuple[str | int, ...]
AXES = ("x", "y", "z")
REACTION_FORCE = "reaction_force"
"""Engines also compute `<joint>.reaction_force.<axis>` on request: the force on the joint's child, in the world."""


@dataclass(frozen=True)
class SignalSpec:
    """The metadata of one scalar signal."""

    name: str
    unit: str
    frame: str = "none"
    """`world`, `joint`, `heading`, `com` and so on; `none` where no frame applies."""
    kind: Kind = "scalar"
    """How it transforms with the frame. `axial` is a pseudovector, such as an angular velocity."""
    axis: str | None = None
    vector: str | None = None
    """The name that it shares with the other components of its vector."""
    key: Key | None = None
    """The path of keys in osim-rl's state dictionary."""
    sign: float = 1.0
    """-1 where the dictionary has the opposite sign: it lists the force on the floor, not on the foot."""
    default: float | None = None
    """The value to use when the dictionary lacks the key."""


class Layout(tuple[SignalSpec, ...]):
    """The signal specifications of an observation, in order."""

    __slots__ = ()

    @property
    def names(self) -> list[str]:
        return [spec.name for spec in self]

    def select(self, patterns: Iterable[str], *, caller_name: str | None = None) -> list[SignalSpec]:
        """Return the specifications that match, ordered by pattern. With `caller_name`, each pattern must match one."""
        specs_by_name: dict[str, SignalSpec] = {}
        for pattern in patterns:
            matches = {spec.name: spec for spec in self if fnmatch.fnmatchcase(spec.name, pattern)}
            if caller_name and not matches:
                raise make_unknown_signal_error(caller_name, pattern, self.names)
            specs_by_name |= matches
        return list(specs_by_name.values())


def make_unknown_signal_error(caller_name: str, name: str, valid: Iterable[str]) -> InputError:
    return InputError(
        f"{caller_name} asks for {name!r}, which does not exist; the nearest are {format_close_matches(name, valid)}"
    )


def make_vector_specs(
    name: str, unit: str, kind: Kind, key: Key, start: int = 0, sign: float = 1.0
) -> list[SignalSpec]:
    return [
        SignalSpec(f"{name}.{axis}", unit, "world", kind, axis, name, (*key, start + index), sign)
        for index, axis in enumerate(AXES)
    ]


_MOTION_QUANTITIES: tuple[tuple[str, str, Kind], ...] = (
    ("pos", "", "position"),
    ("vel", "/s", "velocity"),
    ("acc", "/s^2", "vector"),
)


def list_model_signals(model: Model) -> Layout:
    """Return every signal that an engine computes, in the order of osim-rl's state dictionary."""
    values = _list_coordinate_signals(model)
    bodies = sorted(model.bodies, key=lambda body: body.name != model.pelvis)  # features rely on this order
    for quantity, unit_suffix, kind in _MOTION_QUANTITIES:
        for body in bodies:
            values += make_vector_specs(
                f"{body.name}.{quantity}", f"m{unit_suffix}", kind, (f"body_{quantity}", body.name)
            )
    for (quantity, unit_suffix, _), label in zip(_MOTION_QUANTITIES, ("rot", "rot_vel", "rot_acc"), strict=True):
        for body in bodies:
            values += make_vector_specs(
                f"{body.name}.{label}", f"rad{unit_suffix}", "axial", (f"body_{quantity}_rot", body.name)
            )
    for force in model.forces:
        values += list_force_signals(force, model)
    units = {"activation": "1", "fiber_length": "m", "fiber_velocity": "m/s", "fiber_force": "N"}
    for muscle in model.muscles:
        values += [SignalSpec(f"{muscle.name}.{q}", unit, key=("muscles", muscle.name, q)) for q, unit in units.items()]
    values += [
        _with_symmetry(SignalSpec(f"{m.name}.activation", "1", key=("motors", m.name, "activation")), m, model)
        for m in model.motors
        if m.has_activation_dynamics
    ]
    for marker in model.markers:
        for quantity, unit_suffix, kind in _MOTION_QUANTITIES:
            values += make_vector_specs(
                f"{marker.signal_prefix}.{quantity}", f"m{unit_suffix}", kind, ("markers", marker.name, quantity)
            )
    for quantity, unit_suffix, kind in _MOTION_QUANTITIES:
        values += make_vector_specs(f"com.{quantity}", f"m{unit_suffix}", kind, ("misc", f"mass_center_{quantity}"))
    others = [parameter for parameter in model.parameters if not parameter.name.endswith(".strength")]
    if len(others) < len(model.parameters):
        values += [SignalSpec(f"{m.name}.strength", "1", key=("strengths", m.name), default=1.0) for m in model.muscles]
    return Layout([*values, *(SignalSpec(s.name, s.unit, key=("settings", s.name), default=s.default) for s in others)])


def _list_coordinate_signals(model: Model) -> list[SignalSpec]:
    # A mirror swaps a limb's coordinate with the other side's. For the others, the axis determines the sign.
    axes = {name: axis for axis, name in model.root_translations.items()}
    for name, coordinate in model.coordinates.items():
        if coordinate.rotational and mirror_name(name) == name:
            axes[name] = AXES[np.argmax(np.abs(coordinate.rotation_axis))]
    values = []
    for quantity, unit_suffix, kind in _MOTION_QUANTITIES:
        for joint in model.joints:
            for index, coordinate in enumerate(joint.coordinates):
                name, key = f"{coordinate.name}.{quantity}", (f"joint_{quantity}", joint.name, index)
                unit, axis = ("rad" if coordinate.rotational else "m") + unit_suffix, axes.get(coordinate.name)
                if axis is None:
                    values.append(SignalSpec(name, unit, "joint", key=key))
                elif coordinate.rotational:
                    values.append(SignalSpec(name, unit, "joint", "axial", axis, key=key))
                else:
                    values.append(SignalSpec(name, unit, "world", kind, axis, f"root.{quantity}", key))
    return values


def is_negated_by_mirror(force: Force, model: Model) -> bool:
    """Whether it has no side, and bends or twists a joint out of the sagittal plane."""
    coordinate = model.coordinates.get(getattr(force, "coordinate", None) or "")
    has_no_side = (
        mirror_name(force.name) == force.name and coordinate and mirror_name(coordinate.name) == coordinate.name
    )
    return bool(has_no_side and coordinate and max(map(abs, coordinate.rotation_axis[:2])) > 0.99)


def _with_symmetry(spec: SignalSpec, force: Force, model: Model) -> SignalSpec:
    return replace(spec, kind="axial", axis="x") if is_negated_by_mirror(force, model) else spec


def list_force_signals(force: Force, model: Model) -> list[SignalSpec]:
    key = ("forces", force.name)
    if isinstance(force, Muscle):
        return [SignalSpec(f"{force.name}.tendon_force", "N", key=(*key, 0))]
    if isinstance(force, Contact):
        values = []
        for index, shape in enumerate(force.geometry):
            name, sign = (force.name, -1.0) if isinstance(shape, Floor) else (f"{force.name}.{shape.name}", 1.0)
            values += make_vector_specs(f"{name}.force", "N", "vector", key, 6 * index, sign)
            values += make_vector_specs(f"{name}.torque", "N m", "axial", key, 6 * index + 3, sign)
        return values
    if isinstance(force, Bushing):
        return []
    if isinstance(force, PathSpring) or (isinstance(force, Motor) and force.path):
        return [SignalSpec(f"{force.name}.force", "N", key=(*key, 0))]
    if isinstance(force, Motor) and force.load:
        return [SignalSpec(f"{force.name}.force", "N" if force.load.point_m else "N m", kind="unknown", key=(*key, 0))]
    if isinstance(force, Motor) and force.coordinate is None:
        return [SignalSpec(f"{force.name}.force", "N or N m", kind="unknown", key=(*key, 0))]
    unit = "N m" if model.coordinates[str(force.coordinate)].rotational else "N"
    values = [_with_symmetry(SignalSpec(f"{force.name}.force", unit, "joint", key=(*key, 0)), force, model)]
    return [*values, SignalSpec(f"{force.name}.energy", "J", key=(*key, 1))] if isinstance(force, Limit) else values

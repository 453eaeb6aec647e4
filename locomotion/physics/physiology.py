"""Physiological signals, derived from either engine's signals. Rewards and reports share them."""

import functools
from collections.abc import Callable, Mapping

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import sqrt
from locomotion.model.description import Joint, Model
from locomotion.model.legs import find_legs, find_prosthesis
from locomotion.model.metabolic_parameters import select_metabolic_parameters
from locomotion.model.parameters import compute_mass_kg
from locomotion.model.signals import AXES, REACTION_FORCE, Layout, SignalSpec
from locomotion.physics.loads import compute_intersegmental_load, compute_rotation, read_vector
from locomotion.physics.metabolics import METABOLIC_MODELS, compute_basal_power_w, compute_muscle_power_w
from locomotion.physics.spatial import Vector

METABOLIC_POWER, JOINT_LOAD = "metabolic_power", "joint_load"
type Signals = Mapping[str, Scalar]
type SignalGroup = Callable[[Signals], dict[str, Scalar]]


@functools.lru_cache(maxsize=16)
def find_physiological_signals(model: Model) -> dict[str, tuple[SignalSpec, SignalGroup]]:
    """Return by name each signal's specification, and a function that computes it with the others of its group."""
    groups: list[tuple[list[SignalSpec], SignalGroup]] = []
    for model_name in METABOLIC_MODELS if model.muscles else ():
        name = f"{METABOLIC_POWER}.{model_name}"
        groups.append(([SignalSpec(name, "W/kg")], functools.partial(_compute_metabolic_power, model, model_name)))
    prosthesis = find_prosthesis(model)
    for side, leg in find_legs(model).items() if model.obstacles is None else ():  # no signal has an obstacle's force
        for role, (joint, _) in leg.joints.items():
            name = f"{JOINT_LOAD}.{role}_{side}"
            groups.append((_list_vector_specs(name, "N"), functools.partial(_compute_joint_load, name, joint)))
        if not model.unsupported and (bodies := [body for body in leg.bodies if body in prosthesis]):
            force, torque = f"{JOINT_LOAD}.socket_{side}", f"{JOINT_LOAD}.socket_torque_{side}"
            specs = [*_list_vector_specs(force, "N"), *_list_vector_specs(torque, "N m")]
            groups.append((specs, functools.partial(_compute_socket_load, model, bodies, force, torque)))
    return {spec.name: (spec, compute) for specs, compute in groups for spec in specs}


def list_physiological_signals(model: Model) -> Layout:
    return Layout(spec for spec, _ in find_physiological_signals(model).values())


def is_physiological(name: str) -> bool:
    return name.startswith((f"{METABOLIC_POWER}.", f"{JOINT_LOAD}."))


def _list_vector_specs(name: str, unit: str) -> list[SignalSpec]:
    components = (SignalSpec(f"{name}.{x}", unit, "world", "vector" if unit == "N" else "axial", x, name) for x in AXES)
    return [SignalSpec(name, unit), *components]


def _name_vector(name: str, vector: Vector) -> dict[str, Scalar]:
    return {name: sqrt(vector.dot(vector))} | {f"{name}.{axis}": x for axis, x in zip(AXES, vector, strict=True)}


def _compute_metabolic_power(model: Model, model_name: str, signals: Signals) -> dict[str, Scalar]:
    parameters, mass_kg = select_metabolic_parameters(model), compute_mass_kg(model, signals)
    power_w = sum(compute_muscle_power_w(muscle, signals, parameters, model_name) for muscle in model.muscles)
    return {f"{METABOLIC_POWER}.{model_name}": (power_w + compute_basal_power_w(mass_kg, parameters)) / mass_kg}


def _compute_joint_load(name: str, joint: Joint, signals: Signals) -> dict[str, Scalar]:
    return _name_vector(name, read_vector(signals, f"{joint.name}.{REACTION_FORCE}"))


def _compute_socket_load(
    model: Model, bodies: list[str], force_name: str, torque_name: str, signals: Signals
) -> dict[str, Scalar]:
    """The load on the whole prosthesis, about the center of the joint that attaches it."""
    joint = min(map(model.get_joint_chain, bodies), key=len)[-1]
    offset_m = compute_rotation(signals, joint.child) @ Vector(joint.in_child.origin_m)
    origin_m = read_vector(signals, f"{joint.child}.pos") + offset_m
    load = compute_intersegmental_load(model, signals, [body.name for body in model.get_subtree(joint.child)], origin_m)
    return _name_vector(force_name, load.linear) | _name_vector(torque_name, load.angular)

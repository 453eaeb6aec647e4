"""Change a model in OpenSim."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from locomotion.errors import InputError
from locomotion.model.anatomy import (
    LEG_JOINTS,
    Leg,
    compute_upper_body_masses_kg,
    find_ankle_springs,
    find_prosthesis_bodies,
    require_legs,
)
from locomotion.model.components import ComponentIndex, open_with_elastic_tendons
from locomotion.model.description import Model, Motor
from locomotion.model.limbs import compute_joint_center_m, compute_neutral_position_m, compute_neutral_rotation
from locomotion.model.opensim_io import opensim, scale_mass, serialize_model
from locomotion.model.parameters import get_mass_scales, get_spring_overrides
from locomotion.model.read import parse_model

_SPRING_SETTERS = {"stiffness": "setStiffness", "damping": "setViscosity", "rest_position": "setRestLength"}
_MOTOR_N_M_PER_KG = 3.0  # of the mass beyond the joint: about 100 N m for a trunk
# The challenge model's spheres, as a center relative to the ankle and a radius, for this hip-to-ankle length.
_STANDARD_LEG_M = 0.826
_STANDARD_SPHERES = {
    "heel": ((-0.019, -0.022, 0.0), 0.05),
    "toe1": ((0.15, -0.049, -0.026), 0.025),
    "toe2": ((0.15, -0.049, 0.026), 0.025),
}


def apply_parameters(components: ComponentIndex, model: Model, values: Mapping[str, float]) -> None:
    """Write one environment's parameter values into an `opensim.Model`."""
    for muscle in model.muscles:
        if (strength := values.get(f"{muscle.name}.strength")) is not None:
            components["Force"][muscle.name].setMaxIsometricForce(muscle.max_force_n * strength)
    for name, overrides in get_spring_overrides(model, values).items():
        for field, value in overrides.items():
            getattr(components["Force"][name], _SPRING_SETTERS[field])(value)
    for name, scale in get_mass_scales(model, values).items():
        scale_mass(components["Body"][name], scale)


def with_values(model: Model, values: Mapping[str, float]) -> Model:
    """Return a model with one environment's parameter values written into its file."""
    if all(values[parameter.name] == parameter.default for parameter in model.parameters):
        return replace(model, parameters=())
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    apply_parameters(
        components, model, {parameter.name: float(values[parameter.name]) for parameter in model.parameters}
    )
    return replace(parse_edited_model(model, components, rigid_muscles), obstacles=model.obstacles)


def with_foot_spheres(model: Model) -> Model:
    """If it has no ground contact, add a floor and the challenge's three spheres on each foot, scaled to the leg."""
    if model.has_ground_contact:
        return model
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    osim, opensim_model = opensim(), components.opensim_model
    floor = osim.ContactHalfSpace(
        osim.Vec3(0), osim.Vec3(0, 0, -np.pi / 2), opensim_model.getGround(), "standard_floor"
    )
    opensim_model.addContactGeometry(floor)
    for side, leg in require_legs(model).items():
        force = osim.HuntCrossleyForce()
        force.setName(f"ground_contact_{side}")
        force.addGeometry(floor.getName())
        for name, (center_m, radius_m) in _compute_sphere_geometry(model, leg).items():
            foot = components["Body"][leg.foot]
            opensim_model.addContactGeometry(
                osim.ContactSphere(radius_m, osim.Vec3(*center_m), foot, f"{name}_sphere_{side}")
            )
            force.addGeometry(f"{name}_sphere_{side}")
        force.setStiffness(500_000)
        force.setDissipation(1.0)
        force.setStaticFriction(0.8)
        force.setDynamicFriction(0.8)
        force.setTransitionVelocity(0.1)
        opensim_model.addForce(force)
    return parse_edited_model(model, components, rigid_muscles)


def list_ankle_motors(model: Model) -> dict[str, str]:
    """Return the names of the motors that `with_ankle_motors` adds, with their coordinates."""
    coordinates = {spring.coordinate for spring in find_ankle_springs(model)}
    flexions = {side: leg.get_flexion("ankle") for side, leg in require_legs(model).items()}
    return {f"ankle_motor_{side}": x[0] for side, x in flexions.items() if x and x[0] in coordinates}


def with_ankle_motors(model: Model, max_torque_n_m: float) -> Model:
    """Add a motor beside the spring of each prosthetic ankle."""
    if not (motors := list_ankle_motors(model)):
        raise InputError(f"ankle_motor_n_m needs a SpringGeneralizedForce on an ankle, and {model.name} has none")
    return _with_motors(model, {name: (coordinate, max_torque_n_m) for name, coordinate in motors.items()})


def list_oversized_motors(model: Model) -> list[Motor]:
    """Return the upper body's motors that are unbounded, or stronger than any person. Noise on them would flail it."""
    masses_kg = compute_upper_body_masses_kg(model)
    return [
        motor
        for motor in model.motors
        if motor.coordinate in masses_kg
        and motor.max_force * max(map(abs, motor.control_range))
        > 1.01 * _MOTOR_N_M_PER_KG * masses_kg[motor.coordinate]
    ]


def bound_motor(components: ComponentIndex, motor: Motor, max_torque_n_m: float) -> None:
    bound, (low, high) = float(f"{max_torque_n_m / motor.max_force:.3g}"), motor.control_range
    components["Force"][motor.name].setMinControl(max(low, -bound))
    components["Force"][motor.name].setMaxControl(min(high, bound))


def with_bounded_motors(model: Model) -> Model:
    """Bound the oversized motors at a torque that can still hold any pose."""
    if not (motors := list_oversized_motors(model)):
        return model
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    masses_kg = compute_upper_body_masses_kg(model)
    for motor in motors:
        bound_motor(components, motor, _MOTOR_N_M_PER_KG * masses_kg[str(motor.coordinate)])
    return parse_edited_model(model, components, rigid_muscles)


def with_missing_motors(model: Model) -> Model:
    """Add a motor to each joint angle outside the legs that no actuator drives, such as that of a trunk or an arm."""
    masses_kg, driven = compute_upper_body_masses_kg(model), {motor.coordinate for motor in model.motors}
    motors: dict[str, tuple[str, float]] = {}
    for joint in model.parent_joints.values():
        subtree = {body.name for body in model.get_subtree(joint.child)}
        if not any(0 < len(subtree.intersection(x.attachments)) < len(set(x.attachments)) for x in model.muscles):
            names = (x.name for x in joint.coordinates if x.name in masses_kg and x.name not in driven)
            motors |= {f"{name}_motor": (name, _MOTOR_N_M_PER_KG * masses_kg[name]) for name in names}
    return _with_motors(model, motors) if motors else model


def _with_motors(model: Model, motors: Mapping[str, tuple[str, float]]) -> Model:
    """`motors` has each one's coordinate and maximum torque in N m."""
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    for name, (coordinate, max_torque_n_m) in motors.items():
        add_motor(components, name, coordinate, max_torque_n_m)
    return parse_edited_model(model, components, rigid_muscles)


def add_motor(components: ComponentIndex, name: str, coordinate: str, max_torque_n_m: float) -> None:
    if (motor := components["Force"].get(name)) is None:  # a saved model already has it
        motor = opensim().CoordinateActuator(coordinate)
        motor.setName(name)
        motor.setMinControl(-1.0)
        motor.setMaxControl(1.0)
        components.opensim_model.addForce(motor)
    motor.setOptimalForce(max_torque_n_m)


def add_provenance(opensim_model: Any, note: str) -> None:
    """Record an edit in the file's credits. A policy embeds the edited file, and must not apply the edit again."""
    opensim_model.set_credits(f"{opensim_model.get_credits()} [{note}]".strip())


def has_provenance(model: Model, note: str) -> bool:
    return f"[{note}]".encode() in model.source


def _compute_sphere_geometry(model: Model, leg: Leg) -> dict[str, tuple[list[float], float]]:
    """Return each sphere's center in the foot's frame, and its radius. The foot is horizontal in the default pose."""
    prosthesis, legs = set(find_prosthesis_bodies(model)), list(require_legs(model).values())
    complete = [other for other in (leg, *legs) if len(other.joints) == len(LEG_JOINTS)]
    if not complete:
        raise InputError(f"foot_spheres needs a leg with a hip, a knee and an ankle, and {model.name} has none")
    # A prosthesis need not have a joint at the height of an ankle, so the intact leg is the better reference.
    reference = min(complete, key=lambda other: not prosthesis.isdisjoint(other.bodies))
    hip, knee, ankle = (compute_joint_center_m(model, reference.joints[name][0]) for name in LEG_JOINTS)
    scale = float(np.linalg.norm(hip - knee) + np.linalg.norm(knee - ankle)) / _STANDARD_LEG_M
    ankle[2] *= 1 if reference is leg else -1
    foot_origin_m = compute_neutral_position_m(model, leg.foot, (0.0, 0.0, 0.0))
    foot_rotation = compute_neutral_rotation(model) @ model.body_by_name[leg.foot].default_pose.rotation
    return {
        name: (((ankle + scale * np.array(offset_m) - foot_origin_m) @ foot_rotation).tolist(), scale * radius_m)
        for name, (offset_m, radius_m) in _STANDARD_SPHERES.items()
    }


def parse_edited_model(model: Model, components: ComponentIndex, rigid_muscles: set[str]) -> Model:
    components.opensim_model.finalizeConnections()
    components.restore_rigid_tendons(rigid_muscles)
    return replace(parse_model(model.name, serialize_model(components.opensim_model)), roles=model.roles)

"""Read OpenSim's motors, contact, limits and springs."""

import math
import posixpath
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from locomotion.model.components import ComponentIndex
from locomotion.model.description import (
    GROUND,
    BodyLoad,
    Bushing,
    Contact,
    Curve,
    ExpressionForce,
    Floor,
    Force,
    Limit,
    Material,
    Motor,
    PathSpring,
    Smoothing,
    Sphere,
    Spring,
    Vector,
)
from locomotion.model.expressions import ExpressionError, parse_expression
from locomotion.model.opensim_io import downcast, opensim
from locomotion.model.read_geometry import (
    UnsupportedError,
    convert_transform,
    convert_vector,
    read_curve,
    read_frame_pose,
    transform_point,
)
from locomotion.model.read_paths import read_path


def read_motor(actuator: Any, components: ComponentIndex) -> Motor:
    kind, actuator = actuator.getConcreteClassName(), downcast(actuator, opensim().ScalarActuator)
    has_activation_dynamics = kind == "ActivationCoordinateActuator"
    is_supported = has_activation_dynamics or kind == "CoordinateActuator"
    return Motor(
        name=components.get_name(actuator),
        coordinate=components.get_name(actuator.getCoordinate()) if is_supported else None,
        max_force=actuator.getOptimalForce(),
        control_range=(actuator.getMinControl(), actuator.getMaxControl()),
        activation_time_s=actuator.get_activation_time_constant() if has_activation_dynamics else None,
        default_activation=actuator.get_default_activation() if has_activation_dynamics else 0.0,
    )


def with_point_of_action(motor: Motor, actuator: Any, components: ComponentIndex, state: Any) -> Motor:
    """Return the motor with its path or its load, if it has no coordinate. Raise `UnsupportedError` for other kinds."""
    kind, actuator = actuator.getConcreteClassName(), downcast(actuator, opensim().ScalarActuator)
    if kind == "PathActuator":
        return replace(motor, path=read_path(actuator, components, state))
    if kind == "PointActuator":
        body = components.get_body_name(components.find_frame(actuator.get_body()))
        frames = [GROUND if x else body for x in (actuator.get_force_is_global(), actuator.get_point_is_global())]
        point_m = convert_vector(actuator.get_point().to_numpy())
        return replace(
            motor, load=BodyLoad(body, _normalize(actuator.get_direction()), frames[0], point_m, frames[1], GROUND)
        )
    if kind == "TorqueActuator":
        frame, other = actuator.getBodyA(), actuator.getBodyB()
        body, axis = components.get_body_name(frame), _normalize(actuator.getAxis())
        if not (is_global := actuator.getTorqueIsGlobal()):
            axis = convert_vector(np.dot(read_frame_pose(frame).rotation, axis))
        reaction_body = components.get_body_name(other) if other else GROUND
        return replace(motor, load=BodyLoad(body, axis, GROUND if is_global else body, None, body, reaction_body))
    if motor.coordinate is None:
        raise UnsupportedError(kind)
    return motor


def _normalize(vector: Any) -> Vector:
    return convert_vector(vector.to_numpy() / np.linalg.norm(vector.to_numpy()))


def read_force(force: Any, components: ComponentIndex, state: Any) -> Force:
    """Read a force that is not an actuator, or raise `UnsupportedError`."""
    match force.getConcreteClassName():
        case "HuntCrossleyForce":
            return _read_hunt_crossley_contact(force, components, state)
        case "SmoothSphereHalfSpaceForce":
            return _read_smooth_contact(force, components, state)
        case "CoordinateLimitForce":
            return _read_limit(force, components)
        case "SpringGeneralizedForce":
            return Spring(
                components.get_name(force),
                components.get_name(components.find_coordinate(force.get_coordinate())),
                force.getStiffness(),
                force.getRestLength(),
                force.getViscosity(),
            )
        case "ExpressionBasedCoordinateForce":
            try:
                parse_expression(force.get_expression())
            except ExpressionError as error:
                raise UnsupportedError(f"ExpressionBasedCoordinateForce with {error}") from None
            coordinate = components.get_name(components.find_coordinate(force.get_coordinate()))
            return ExpressionForce(components.get_name(force), coordinate, force.get_expression())
        case "PathSpring":
            path, rest_m = read_path(force, components, state), force.getRestingLength()
            stretch = Curve("length", ((-rest_m, 1.0),))
            name = components.get_name(force)
            return PathSpring(name, path, rest_m, force.getStiffness(), stretch, 1.0, force.getDissipation())
        case "Ligament":
            path, rest_m = read_path(force, components, state), force.getRestingLength()
            curve = read_curve(force.getForceLengthCurve(), "length")
            return PathSpring(components.get_name(force), path, rest_m, force.getMaxIsometricForce(), curve, rest_m)
        case "BushingForce":
            return _read_bushing(force, components)
    raise UnsupportedError(force.getConcreteClassName())


def _read_bushing(force: Any, components: ComponentIndex) -> Bushing:
    first, second = force.getFrame1(), force.getFrame2()
    return Bushing(
        components.get_name(force),
        (components.get_body_name(first), components.get_body_name(second)),
        (read_frame_pose(first), read_frame_pose(second)),
        (
            *force.get_rotational_stiffness().to_numpy().tolist(),
            *force.get_translational_stiffness().to_numpy().tolist(),
        ),
        (*force.get_rotational_damping().to_numpy().tolist(), *force.get_translational_damping().to_numpy().tolist()),
    )


def _read_limit(force: Any, components: ComponentIndex) -> Limit:
    coordinate = components.find_coordinate(force.get_coordinate())
    unit = math.radians(1) if coordinate.getMotionType() == opensim().Coordinate.Rotational else 1.0
    return Limit(
        name=components.get_name(force),
        coordinate=components.get_name(coordinate),
        lower=force.getLowerLimit() * unit,
        upper=force.getUpperLimit() * unit,
        lower_stiffness=force.getLowerStiffness() / unit,
        upper_stiffness=force.getUpperStiffness() / unit,
        damping=force.getDamping() / unit,
        transition=force.getTransition() * unit,
    )


def _read_hunt_crossley_contact(force: Any, components: ComponentIndex, state: Any) -> Contact:
    # The parameter set has no Python binding, so it is read from the force's XML.
    surfaces = [
        (_read_shape(_find_shape(path, components), components, state), _read_material(entry, force))
        for entry in ElementTree.fromstring(force.dump().replace("::", "_")).iterfind(".//objects/*")
        for path in entry.findtext("geometry", "").split()
    ]
    floors = [material for shape, material in surfaces if isinstance(shape, Floor)]
    if len(floors) != 1:
        raise UnsupportedError("HuntCrossleyForce without exactly one half-space")
    if len(surfaces) == 1:
        raise UnsupportedError("HuntCrossleyForce with no sphere")
    materials = (_combine_materials(x, floors[0]) for shape, x in surfaces if isinstance(shape, Sphere))
    return Contact(components.get_name(force), tuple(shape for shape, _ in surfaces), tuple(materials))


def _read_material(parameters: ElementTree.Element, force: Any) -> Material:
    names = ("stiffness", "dissipation", "static_friction", "dynamic_friction", "viscous_friction")
    return Material(*(float(parameters.findtext(name, "0")) for name in names), force.getTransitionVelocity())  # type: ignore[call-arg]


def _combine_materials(sphere: Material, floor: Material) -> Material:
    """Return the material that would give the same force on both surfaces, by Simbody's rules."""
    if sphere == floor:
        return sphere
    sphere_k, floor_k = sphere.stiffness_pa ** (2 / 3), floor.stiffness_pa ** (2 / 3)
    fraction = floor_k / (sphere_k + floor_k)

    def combine_friction(name: str) -> float:
        a, b = getattr(sphere, name), getattr(floor, name)
        return 2 * a * b / (a + b) if a + b else 0.0

    return replace(
        sphere,
        stiffness_pa=(2 * sphere_k * fraction) ** 1.5,
        dissipation_s_per_m=sphere.dissipation_s_per_m * fraction + floor.dissipation_s_per_m * (1 - fraction),
        static_friction=combine_friction("static_friction"),
        dynamic_friction=combine_friction("dynamic_friction"),
        viscous_friction_s_per_m=combine_friction("viscous_friction_s_per_m"),
        sphere_deformation=fraction,
    )


def _find_shape(path: str, components: ComponentIndex) -> Any:
    """Resolve an entry of `geometry` as OpenSim does: as a path, and then as a member of the ContactGeometrySet."""
    shapes = {shape.getAbsolutePathString(): shape for shape in components["ContactGeometry"].values()}
    return (
        shapes.get(posixpath.normpath(posixpath.join("/", path)))
        or shapes[posixpath.normpath(f"/contactgeometryset/{path}")]
    )


def _read_smooth_contact(force: Any, components: ComponentIndex, state: Any) -> Contact:
    geometry = tuple(
        _read_shape(downcast(force.getConnectee(name)), components, state) for name in ("sphere", "half_space")
    )
    material = Material(
        stiffness_pa=force.get_stiffness(),
        dissipation_s_per_m=force.get_dissipation(),
        static_friction=force.get_static_friction(),
        dynamic_friction=force.get_dynamic_friction(),
        viscous_friction_s_per_m=force.get_viscous_friction(),
        transition_speed_m_per_s=force.get_transition_velocity(),
    )
    smoothing = Smoothing(
        force.get_constant_contact_force(), force.get_hertz_smoothing(), force.get_hunt_crossley_smoothing()
    )
    return Contact(components.get_name(force), geometry, (material,), smoothing)


def _read_shape(shape: Any, components: ComponentIndex, state: Any) -> Floor | Sphere:
    name, kind = components.get_name(shape), shape.getConcreteClassName()
    body, local_pose = components.get_body_name(shape.getFrame()), convert_transform(shape.getTransform())
    if kind == "ContactSphere" and body != GROUND:
        return Sphere(
            name, body, transform_point(read_frame_pose(shape.getFrame()), local_pose.origin_m), shape.getRadius()
        )
    if kind == "ContactHalfSpace":  # it occupies x > 0 in its own frame
        frame = convert_transform(shape.getFrame().getTransformInGround(state))
        normal = convert_vector(-(np.array(frame.rotation) @ local_pose.rotation)[:, 0])
        return Floor(name, body, transform_point(frame, local_pose.origin_m), normal)
    raise UnsupportedError(f"{kind} on {body}")

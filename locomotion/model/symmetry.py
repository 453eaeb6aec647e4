"""Test whether a model is its own mirror image, in its properties and its names."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple

import numpy as np

from locomotion.model.anatomy import require_legs
from locomotion.model.description import CONTACT_CLASS_PATTERN, Model, Vector
from locomotion.model.limbs import compute_neutral_position_m
from locomotion.model.sides import mirror_name


def find_asymmetry(model: Model) -> str | None:
    """Return the first asymmetry, as a clause for a message, or None."""
    properties = {(kind, name): values for kind, name, values in _list_properties(model)}
    for (kind, name), values in properties.items():
        mirrored = properties.get((kind, mirror_name(name)))
        if mirrored is None:
            return f"the {kind} {name} has no counterpart on the other side"
        if len(values) != len(mirrored) or not np.allclose(values, mirrored, rtol=1e-3, atol=1e-5):
            return f"the {kind} {name} differs from the {kind} {mirror_name(name)}"
    return _find_unmirrored_name(model)


def _list_properties(model: Model) -> Iterator[tuple[str, str, Sequence[float]]]:
    """Yield each component's kind, its name, and the values that its counterpart must share."""

    def compute_unsigned_position_m(body: str, point_m: Vector) -> Vector:
        x, y, z = compute_neutral_position_m(model, body, point_m)
        return x, y, abs(z)

    for body in model.get_subtree(model.pelvis):
        yield "body", body.name, (body.mass_kg, *compute_unsigned_position_m(body.name, body.center_m))
    for muscle in model.muscles:
        lengths_m = (muscle.optimal_fiber_m, muscle.tendon_slack_m, muscle.resting_fiber_m)
        yield "muscle", muscle.name, (muscle.max_force_n, *lengths_m)
    for parameter in model.parameters:
        if parameter.range and parameter.range != (parameter.default, parameter.default):
            yield "setting", parameter.name, parameter.range
    for motor in model.motors:
        yield "motor", motor.name, (motor.max_force, *motor.control_range)
    for limit in model.limits:
        yield "limit on", limit.coordinate, (limit.lower, limit.upper, limit.lower_stiffness, limit.upper_stiffness)
    for spring in model.springs:
        yield "spring on", spring.coordinate, (spring.stiffness, spring.rest_position, spring.damping)
    for force in model.expression_forces:
        yield "force", force.name, list(force.expression.replace(" ", "").encode())
    for constraint in model.frame_constraints:
        yield "constraint", constraint.name, constraint.axes
    for path_spring in model.path_springs:
        yield "path spring", path_spring.name, (path_spring.rest_length_m, path_spring.max_force_n)
    for bushing in model.bushings:
        yield "bushing", bushing.name, (*bushing.stiffness, *bushing.damping)
    spheres: dict[str, list[tuple[float, ...]]] = {}
    for contact in model.contacts:
        for sphere, material in zip(contact.spheres, contact.materials, strict=True):
            position_m = compute_unsigned_position_m(sphere.body, sphere.center_m)
            spheres.setdefault(sphere.body, []).append((*position_m, sphere.radius_m, *astuple(material)))
    for name, rows in spheres.items():
        yield "contact on", name, np.sort(rows, axis=0).ravel().tolist()  # their order can differ between the sides
    for name, class_name in model.other_forces:
        yield class_name, name, ()


def _find_unmirrored_name(model: Model) -> str | None:
    bodies = {body for leg in require_legs(model).values() for body in leg.bodies}
    coordinates = [coordinate for joint in model.joints if joint.child in bodies for coordinate in joint.coordinates]
    names = [*sorted(bodies), *(coordinate.name for coordinate in coordinates)]
    names += [muscle.name for muscle in model.muscles if bodies.intersection(muscle.attachments)]
    names += [force.name for force in model.path_springs] + [force.name for force in model.bushings]
    names += [name for name, class_name in model.other_forces if not CONTACT_CLASS_PATTERN.search(class_name)]
    for name in names:
        if mirror_name(name) == name:
            return f"the name {name} has no side"
    for coordinate in coordinates:
        counterpart = model.coordinates.get(mirror_name(coordinate.name))
        mirrored_axis = np.multiply(coordinate.rotation_axis, (-1, -1, 1))
        if counterpart is None or not np.allclose(mirrored_axis, counterpart.rotation_axis, atol=0.01):
            return f"the coordinate {coordinate.name} is not the mirror image of one on the other side"
    for motor in model.motors:
        rotation_axis = model.coordinates[motor.coordinate].rotation_axis if motor.coordinate else (0, 0, 0)
        is_reversible = max(map(abs, rotation_axis[:2])) > 0.99 and motor.control_range[0] == -motor.control_range[1]
        if mirror_name(motor.name) == motor.name and abs(rotation_axis[2]) < 0.99 and not is_reversible:
            return f"the motor {motor.name} has no side, and is neither sagittal nor equally strong both ways"
    return None

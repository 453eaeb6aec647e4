"""Leg queries for rendering and gait analysis, which also accept a model without legs."""

from locomotion.errors import InputError
from locomotion.model.anatomy import Leg, find_prosthesis_bodies, require_legs
from locomotion.model.description import Model, Vector
from locomotion.model.limbs import compute_neutral_position_m
from locomotion.model.sides import get_side


def find_legs(model: Model) -> dict[str, Leg]:
    """Return the legs by side, or an empty dictionary if the model has no pair."""
    try:
        return require_legs(model)
    except InputError:
        return {}


def find_prosthesis(model: Model) -> list[str]:
    return find_prosthesis_bodies(model) if find_legs(model) else []


def get_heel_position_m(leg: Leg) -> Vector:
    """Return the center of the rearmost contact sphere in the foot's frame, or the origin if it has none."""
    return min((sphere.center_m for sphere in leg.spheres if sphere.body == leg.foot), default=(0.0, 0.0, 0.0))


def find_toe(model: Model, leg: Leg) -> tuple[str, Vector]:
    """Return the body and the center of the foremost contact sphere, or the foot's origin if it has none."""
    points = [(sphere.body, sphere.center_m) for sphere in leg.spheres] or [(leg.foot, (0.0, 0.0, 0.0))]
    return max(points, key=lambda point: compute_neutral_position_m(model, *point)[0])


def get_coordinate_sides(model: Model) -> dict[str, str]:
    """Return the side of each free coordinate that is in a leg or has a side in its name."""
    side_by_body = {body: side for side, leg in find_legs(model).items() for body in leg.bodies}
    return {
        coordinate.name: side
        for joint in model.joints
        for coordinate in joint.coordinates
        if not coordinate.locked and (side := side_by_body.get(joint.child) or get_side(coordinate.name))
    }


def find_muscle_sides(model: Model) -> dict[str, str]:
    """Return `r`, `l` or `rl` for each muscle: the side in its name, else that of its leg, else both."""
    body_sides = {body: side for side, leg in find_legs(model).items() for body in leg.bodies}
    return {
        muscle.name: get_side(muscle.name) or next(filter(None, map(body_sides.get, muscle.attachments)), "rl")
        for muscle in model.muscles
    }

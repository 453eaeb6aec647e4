"""Arrangements of supported components that the fast engine cannot simulate."""

import itertools
from collections.abc import Iterator

import numpy as np

from locomotion.model.anatomy import get_limb_joints
from locomotion.model.description import CLOCK, Contact, Model, Sphere
from locomotion.model.read_geometry import transform_point


def find_unsupported_structure(model: Model) -> Iterator[str]:
    for joint in model.joints:
        if model.parent_joints.get(joint.child) is not joint:
            yield f"{joint.name} (a Joint that closes a loop)"
        elif joint.is_reversed and (joint.uses_angular_velocity or not joint.has_ordered_rotations):
            yield f"{joint.name} (a reversed BallJoint, FreeJoint, or CustomJoint with unordered rotations)"
    ball_names = {x.name for joint in model.joints if joint.uses_angular_velocity for x in joint.coordinates}
    for index, coupler in enumerate(model.couplers):
        later_dependents = {other.dependent for other in model.couplers[index + 1 :]}
        is_restricted = {coupler.dependent, coupler.independent} & {
            *ball_names,
            *model.root_coordinates,
            *later_dependents,
        }
        if is_restricted or coupler.dependent == coupler.independent or model.coordinates[coupler.dependent].locked:
            kind = "prescribed motion" if coupler.independent == CLOCK else "CoordinateCouplerConstraint"
            yield f"{coupler.name} ({kind} on a root, ball, locked or overdetermined coordinate)"
    for contact in model.contacts:
        if any(
            not coordinate.locked
            for joint in model.get_joint_chain(contact.floor.body)
            for coordinate in joint.coordinates
        ):
            yield f"{contact.floor.name} (ContactHalfSpace on the moving body {contact.floor.body})"
        if pair := _find_colliding_spheres(model, contact):
            yield f"{contact.name} (HuntCrossleyForce in which {pair[0].name} can hit {pair[1].name})"


def _find_colliding_spheres(model: Model, contact: Contact) -> tuple[Sphere, Sphere] | None:
    """Return two spheres that can collide. OpenSim computes contact among all spheres of one force."""
    default_poses = {body.name: body.default_pose for body in model.bodies}
    is_planar = all(
        abs(np.array(model.coordinates[name].rotation_axis[:2])).max() < 1e-6 for name in model.free_coordinates
    )
    for a, b in itertools.combinations(contact.spheres, 2):
        separation_m = np.subtract(
            transform_point(default_poses[a.body], a.center_m), transform_point(default_poses[b.body], b.center_m)
        )
        is_same_limb = get_limb_joints(model, a.body) == get_limb_joints(model, b.body)
        min_distance_m = np.linalg.norm(separation_m) if is_same_limb else abs(separation_m[2]) * is_planar
        if a.body != b.body and min_distance_m < a.radius_m + b.radius_m:
            return a, b
    return None

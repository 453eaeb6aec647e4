"""The limbs of a kinematic tree, and which of them are legs, arms and exoskeleton links."""

import re
from dataclasses import dataclass

import numpy as np

from locomotion.model.description import GROUND, Joint, Model
from locomotion.model.read_geometry import transform_point
from locomotion.model.sides import SIDES, get_side

DEVICE_PATTERN = re.compile("exo|orth|afo|brace|cuff|device|robot|crutch", re.IGNORECASE)
_ARM_PATTERN = re.compile("humer|ulna|radius|hand|arm", re.IGNORECASE)
_LEG_PATTERN = re.compile("femur|tibia|talus|calc", re.IGNORECASE)
_MIN_LENGTH_M = 0.15
_MAX_HIP_HEIGHT_M = 0.15  # above the pelvis's center of mass; a shoulder is higher
_MIN_LATERAL_OFFSET_M = 0.005


@dataclass(frozen=True)
class Limb:
    """A subtree on one side of the body."""

    side: str | None
    bodies: tuple[str, ...]
    """The first is the root of the subtree."""
    lowest_body: str
    is_arm: bool


def compute_neutral_rotation(model: Model) -> np.ndarray:
    """Return the (3, 3) rotation that undoes the default rotation of the root, so that the model faces +x."""
    neutral = np.eye(3)
    for joint in model.root_joints:
        neutral = neutral @ joint.in_parent.rotation @ np.transpose(joint.in_child.rotation)
    return neutral @ np.transpose(model.body_by_name[model.pelvis].default_pose.rotation)


def compute_neutral_position_m(model: Model, body: str, point_m: tuple[float, ...] | None = None) -> np.ndarray:
    """Return a body-fixed point (default: the center of mass) from the pelvis's center of mass, in neutral axes."""
    owner, pelvis = model.body_by_name[body], model.body_by_name[model.pelvis]
    offset_m = np.subtract(
        transform_point(owner.default_pose, point_m or owner.center_m),
        transform_point(pelvis.default_pose, pelvis.center_m),
    )
    return compute_neutral_rotation(model) @ offset_m


def compute_joint_center_m(model: Model, joint: Joint) -> np.ndarray:
    return compute_neutral_position_m(model, joint.child, joint.in_child.origin_m)


def find_limbs(model: Model, parent: str) -> list[Limb]:
    """Return the limbs beyond `parent`. A subtree that forks to both sides, such as a torso, is split at the fork."""
    limbs = []
    for child in model.get_children(parent):
        branches = find_limbs(model, child)
        if {branch.side for branch in branches} >= set(SIDES):
            limbs += branches
        elif limb := _make_limb(model, child):
            limbs.append(limb)
    return limbs


def _make_limb(model: Model, root: str) -> Limb | None:
    """Return None for a subtree that is too close to the pelvis to be a limb."""
    positions_m = {body.name: compute_neutral_position_m(model, body.name) for body in model.get_subtree(root)}
    bodies = (root, *(body for body in positions_m if body != root))
    lowest_body = min(bodies, key=lambda body: positions_m[body][1])
    has_leg_name = any(map(_LEG_PATTERN.search, bodies))  # in a seated default pose, a leg need not reach down
    if positions_m[lowest_body][1] > -_MIN_LENGTH_M and not has_leg_name:
        return None
    lateral_m = positions_m[root][2]
    # Some planar models have both legs in one plane, so only their names differ.
    side = get_side(root) if abs(lateral_m) < _MIN_LATERAL_OFFSET_M else "r" if lateral_m > 0 else "l"
    joints = [joint for joint in model.get_joint_chain(lowest_body) if joint not in model.root_joints]
    is_high = any(compute_joint_center_m(model, joint)[1] > _MAX_HIP_HEIGHT_M for joint in joints)
    return Limb(side, bodies, lowest_body, not has_leg_name and (is_high or any(map(_ARM_PATTERN.search, bodies))))


def has_free_arms(model: Model) -> bool:
    bodies = {body for limb in find_limbs(model, model.pelvis) if limb.is_arm for body in limb.bodies}
    bodies |= set(filter(_ARM_PATTERN.search, model.body_by_name))  # a raised or a bent arm is too high for a limb
    return any(not x.locked for joint in model.joints if joint.child in bodies for x in joint.coordinates)


def select_leg(model: Model, limbs: list[Limb]) -> Limb:
    """Return the biological leg among the limbs of one side, which can include an exoskeleton's."""
    attachments = {body for muscle in model.muscles for body in muscle.attachments}

    def rank_limb(limb: Limb) -> tuple[float, ...]:
        return (
            not attachments.isdisjoint(limb.bodies),
            not DEVICE_PATTERN.search(limb.bodies[0]),
            any(map(_LEG_PATTERN.search, limb.bodies)),
            sum(model.body_by_name[body].mass_kg for body in limb.bodies),
        )

    return max(limbs, key=rank_limb)


def find_detached_limbs(model: Model) -> list[Limb]:
    """Return the limbs of other trees than the pelvis's, such as an exoskeleton that only constraints attach."""
    roots = [root for root in model.get_children(GROUND) if root != model.root_joints[0].child]
    return [limb for root in roots for limb in find_limbs(model, root)]

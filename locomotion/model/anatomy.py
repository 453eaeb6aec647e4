"""A model's legs and prosthesis, from its structure and common names."""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from locomotion.errors import InputError, format_close_matches
from locomotion.model.description import Contact, Coordinate, Joint, Model, Sphere, Spring
from locomotion.model.limbs import (
    DEVICE_PATTERN,
    Limb,
    compute_joint_center_m,
    compute_neutral_position_m,
    compute_neutral_rotation,
    find_detached_limbs,
    find_limbs,
    select_leg,
)
from locomotion.model.sides import SIDES

LEG_JOINTS = ("hip", "knee", "ankle")
BODY_ROLES = ("pelvis", "foot_r", "foot_l", "prosthesis")
_FOOT_PATTERNS = (re.compile("calc", re.IGNORECASE), re.compile("foot", re.IGNORECASE))
_PROSTHESIS_PATTERN = re.compile("pros|pylon|socket", re.IGNORECASE)
_INTERFACE_PATTERN = re.compile("socket|interface", re.IGNORECASE)
_MIN_SAGITTAL_COMPONENT = 0.7  # of a rotation axis, for its coordinate to count as flexion
_JOINT_FRACTIONS = {"hip": 0.0, "knee": 0.47, "ankle": 0.93}  # of the length from the hip to the foot


@dataclass(frozen=True)
class Leg:
    side: str
    bodies: tuple[str, ...]
    """From the thigh on, then the bodies of any exoskeleton limb that carries this side's ground contact."""
    foot: str
    joints: dict[str, tuple[Joint, Coordinate]]
    """The hip, the knee and the ankle, where present, each with its flexion coordinate."""
    flexion_signs: dict[str, float]
    spheres: tuple[Sphere, ...]
    loads: tuple[str, ...]
    """The signals whose `.force` sum to this leg's ground reaction force."""

    def get_flexion(self, joint: str) -> tuple[str, float] | None:
        """Return a joint's coordinate and the sign of flexion in it. At the ankle, flexion is dorsiflexion."""
        return (self.joints[joint][1].name, self.flexion_signs[joint]) if joint in self.joints else None


def with_roles(model: Model, roles: Mapping[str, str | Sequence[str]]) -> Model:
    """Return the model with these role assignments. A role that is not in `BODY_ROLES` takes muscle names."""
    pairs = [(role, name) for role, names in roles.items() for name in ([names] if isinstance(names, str) else names)]
    for role, name in pairs:
        kind, components = ("body", model.bodies) if role in BODY_ROLES else ("muscle", model.muscles)
        if name not in (known := [component.name for component in components]):
            raise InputError(
                f"anatomy.{role} names the {kind} {name!r}, which {model.name} lacks; "
                f"the nearest are {format_close_matches(name, known)}"
            )
    return replace(model, roles=tuple(pairs)) if pairs else model


def compute_upper_body_masses_kg(model: Model) -> dict[str, float]:
    """Return the mass beyond each free joint angle that is in neither the root nor a leg, such as a trunk's."""
    leg_bodies = {body for leg in require_legs(model).values() for body in leg.bodies}
    return {
        coordinate.name: sum(body.mass_kg for body in model.get_subtree(joint.child))
        for joint in model.parent_joints.values()
        if joint not in model.root_joints and joint.child not in leg_bodies
        for coordinate in joint.coordinates
        if coordinate.rotational and not coordinate.locked
    }


@functools.lru_cache(maxsize=16)
def require_legs(model: Model) -> dict[str, Leg]:
    """Return the legs by side, the right first. With no root rotation, a model faces +x, with +y up and +z right."""
    limbs = [limb for limb in find_limbs(model, model.pelvis) if not limb.is_arm]
    selected: dict[str, Limb] = {}
    for side in SIDES:
        if feet := model.get_role_members(f"foot_{side}"):
            selected[side] = _find_limb_with_foot(model, limbs, side, feet[0])
        elif candidates := [limb for limb in limbs if limb.side == side]:
            selected[side] = select_leg(model, candidates)
    if len(selected) < 2 or selected["r"].bodies == selected["l"].bodies:
        raise InputError(
            f"cannot identify the legs of {model.name}: expected a limb on each side below {model.pelvis}, "
            f"found {', '.join(limb.bodies[0] for limb in limbs) or 'none'}. Name the bodies, "
            'as in anatomy = { pelvis = "...", foot_r = "...", foot_l = "..." }'
        )
    sphere_bodies = {sphere.body for contact in model.contacts for sphere in contact.spheres}
    devices = [
        limb
        for limb in (*limbs, *find_detached_limbs(model))
        if limb not in selected.values() and sphere_bodies.intersection(limb.bodies)
    ]
    return {
        side: _make_leg(model, side, limb, [body for other in devices if other.side == side for body in other.bodies])
        for side, limb in selected.items()
    }


def _find_limb_with_foot(model: Model, limbs: list[Limb], side: str, foot: str) -> Limb:
    if limb := next((limb for limb in limbs if foot in limb.bodies), None):
        return limb
    joints = [joint for joint in model.get_joint_chain(foot) if joint not in model.root_joints]
    if not joints:
        raise InputError(f"anatomy.foot_{side}={foot!r} must be a body beyond the pelvis, {model.pelvis}")
    return Limb(side, tuple(body.name for body in model.get_subtree(joints[0].child)), foot, is_arm=False)


def _make_leg(model: Model, side: str, limb: Limb, device_bodies: list[str]) -> Leg:
    bodies = (*limb.bodies, *device_bodies)
    spheres = [sphere for contact in model.contacts for sphere in contact.spheres if sphere.body in bodies]
    biological = [body for body in limb.bodies if not DEVICE_PATTERN.search(body)]
    named = [body for pattern in _FOOT_PATTERNS for body in biological if pattern.search(body)]
    contact_bodies = [sphere.body for sphere in spheres if sphere.body in limb.bodies]
    foot = (*model.get_role_members(f"foot_{side}"), *named, *contact_bodies, limb.lowest_body)[0]
    sagittal_axis = compute_neutral_rotation(model)[2]
    chain = [joint for joint in model.get_joint_chain(foot) if joint.child in limb.bodies]
    joints = _find_leg_joints(model, chain, sagittal_axis)
    signs = {
        name: float(np.sign(sagittal_axis @ coordinate.rotation_axis)) * (-1 if name == "knee" else 1)
        for name, (_, coordinate) in joints.items()
    }
    loads = [name for c in model.contacts for name, body in find_contact_signals(model, c).items() if body in bodies]
    return Leg(side, bodies, foot, joints, signs, tuple(spheres), tuple(loads))


def _find_leg_joints(
    model: Model, chain: list[Joint], sagittal_axis: np.ndarray
) -> dict[str, tuple[Joint, Coordinate]]:
    """Assign the hip, the knee and the ankle among the joints from the thigh to the foot. Locked joints count."""
    points_m = [compute_joint_center_m(model, joint) for joint in chain]
    points_m.append(compute_neutral_position_m(model, chain[-1].child))
    distances_m = np.cumsum([0.0, *np.linalg.norm(np.diff(points_m, axis=0), axis=1)])
    candidates, fractions = [], []
    for joint, distance_m in zip(chain, distances_m, strict=False):
        components = {coordinate: abs(sagittal_axis @ coordinate.rotation_axis) for coordinate in joint.coordinates}
        if components and max(components.values()) > _MIN_SAGITTAL_COMPONENT:
            coordinate = max(components, key=components.__getitem__)
            if not _INTERFACE_PATTERN.search(coordinate.name):
                candidates.append((joint, coordinate))
                fractions.append(distance_m / max(distances_m[-1], 1e-9))

    def compute_cost(name: str, index: int) -> float:
        is_named = any(name in component.name.lower() for component in candidates[index])
        return abs(fractions[index] - _JOINT_FRACTIONS[name]) - is_named

    # A socket or a toe joint adds candidates, and a rigid ankle removes one, so try each ordered assignment.
    count = min(len(candidates), len(LEG_JOINTS))
    assignments = (
        dict(zip(names, indices, strict=True))
        for names in itertools.combinations(LEG_JOINTS, count)
        for indices in itertools.combinations(range(len(candidates)), count)
    )
    best = min(assignments, key=lambda assignment: sum(itertools.starmap(compute_cost, assignment.items())))
    return {name: candidates[index] for name, index in best.items()}


def get_limb_joints(model: Model, body: str) -> tuple[Joint, ...]:
    """Return the joints up to the first beyond the pelvis, which all bodies of one limb share."""
    return tuple(model.get_joint_chain(body)[: len(model.root_joints) + 1])


def find_contact_signals(model: Model, contact: Contact) -> dict[str, str]:
    """Return the signals that split a contact's force by limb, each with a body that it acts on."""
    if len({get_limb_joints(model, sphere.body) for sphere in contact.spheres}) == 1:
        return {contact.name: contact.spheres[0].body}
    # A sphere's signal is the total on its body.
    return {f"{contact.name}.{name}": body for body, name in {s.body: s.name for s in contact.spheres}.items()}


def find_prosthesis_bodies(model: Model) -> list[str]:
    """Return the bodies named as a prosthesis or, failing that, those beyond the last muscle of just one leg."""
    if assigned := model.get_role_members("prosthesis"):
        return assigned
    attachments = {body for muscle in model.muscles for body in muscle.attachments}
    passive = [
        body.name for body in model.bodies if attachments.isdisjoint(b.name for b in model.get_subtree(body.name))
    ]
    if named := [body.name for body in model.bodies if _PROSTHESIS_PATTERN.search(body.name)]:
        distal = {body.name for name in named for body in model.get_subtree(name) if body.name in passive}
        return [body.name for body in model.bodies if body.name in named or body.name in distal]
    # A leg with no muscle at all, or a pair with the same muscles, is a simplified model and not an amputation.
    legs = [leg for leg in require_legs(model).values() if leg.foot in passive]
    if len(legs) != 1 or legs[0].bodies[0] in passive:
        return []
    first = next(joint.child for joint in model.get_joint_chain(legs[0].foot) if joint.child in passive)
    return [body.name for body in model.get_subtree(first)]


def find_ankle_springs(model: Model) -> list[Spring]:
    """Return the springs on the ankle of a leg that has a prosthesis or, if no leg does, on any ankle."""
    prosthesis, legs = set(find_prosthesis_bodies(model)), list(require_legs(model).values())
    prosthetic_legs = [leg for leg in legs if prosthesis.intersection(leg.bodies)]
    ankles = [leg.joints["ankle"][1].name for leg in prosthetic_legs or legs if "ankle" in leg.joints]
    return [spring for spring in model.springs if spring.coordinate in ankles]

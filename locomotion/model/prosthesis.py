"""Amputate a model's leg, and fit a generic prosthesis. Its values are typical, and describe no real device."""

import math
from dataclasses import dataclass
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
from pydantic import field_validator

from locomotion.base_config import BaseConfig
from locomotion.errors import InputError
from locomotion.model.anatomy import LEG_JOINTS, Leg, find_prosthesis_bodies, require_legs
from locomotion.model.components import ComponentIndex, open_with_elastic_tendons
from locomotion.model.description import GeometryPath, Joint, Model
from locomotion.model.editing import add_motor, add_provenance, has_provenance, parse_edited_model
from locomotion.model.opensim_io import opensim, scale_mass, serialize_model
from locomotion.model.read_geometry import transform_point

_RESIDUAL_LENGTH_FRACTION, _RESIDUAL_MASS_FRACTION = 0.6, 0.7
_SOCKET_KG, _SHANK_KG, _FOOT_KG, _MOTOR_KG = 0.9, 1.3, 0.8, 1.2
_ANKLE_STIFFNESS_PER_KG, _ANKLE_DAMPING_N_M_S_PER_RAD, _MOTOR_N_M_PER_KG = 5.0, 2.0, 1.6
_KNEE_STIFFNESS_N_M_PER_RAD, _KNEE_DAMPING_N_M_S_PER_RAD, _KNEE_RANGE_DEG = 5.0, 1.0, 120.0


class Prosthesis(BaseConfig):
    level: Literal["below-knee", "above-knee"] = "below-knee"
    side: Literal["right", "left"] = "right"
    powered: bool = False
    """Add a motor to each prosthetic joint. The policy drives it, unless a device controller does."""

    @field_validator("level", "side", mode="before")
    @classmethod
    def _normalize_spelling(cls, value: Any) -> Any:
        text = str(value).strip().lower().replace("_", "-").replace(" ", "-")
        synonyms = {"r": "right", "l": "left", "transtibial": "below-knee", "transfemoral": "above-knee"}
        return synonyms.get(text, text)


@dataclass(frozen=True)
class _Amputation:
    joint: Joint
    """The first prosthetic joint. Its parent is the residual limb."""
    start_m: np.ndarray
    end_m: np.ndarray
    """The centers of the proximal joint and of that one, in the residual limb's frame."""
    distal_bodies: set[str]
    """Those that become prosthetic."""
    removed_bodies: set[str]
    """Those that only follow a prosthetic joint, as a patella does."""

    def get_point_m(self, fraction: float) -> np.ndarray:
        return self.start_m + fraction * (self.end_m - self.start_m)


def with_prosthesis(model: Model, prosthesis: Prosthesis) -> Model:
    kind = "powered" if prosthesis.powered else "passive"
    note = f"Fitted with a {kind} {prosthesis.side} {prosthesis.level} prosthesis"
    if has_provenance(model, note):
        return model
    leg = require_legs(model)[prosthesis.side[0]]
    amputation = _plan_amputation(model, leg, prosthesis)
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    removed_names = _shorten_paths(model, amputation, components)
    joint_names = LEG_JOINTS[1:] if prosthesis.level == "above-knee" else LEG_JOINTS[2:]
    coordinates = {
        x.name for joint in model.joints if joint.child in amputation.distal_bodies for x in joint.coordinates
    }
    for name in coordinates - {leg.joints[joint][1].name for joint in joint_names}:
        components["Coordinate"][name].setDefaultLocked(True)
    removed_names |= {x.name for x in model.forces if getattr(x, "coordinate", None) in coordinates}
    _attach_socket(model, amputation, leg.side, components)
    _set_masses(model, amputation, leg, components, _MOTOR_KG * prosthesis.powered)
    components.restore_rigid_tendons(rigid_muscles)
    source = _remove_components(model, amputation, components, removed_names)

    components, rigid_muscles = open_with_elastic_tendons(source)
    for joint in joint_names:
        _add_joint_forces(model, leg, joint, components, is_powered=prosthesis.powered)
    add_provenance(components.opensim_model, note)
    return parse_edited_model(model, components, rigid_muscles)


def _plan_amputation(model: Model, leg: Leg, prosthesis: Prosthesis) -> _Amputation:
    label = f"cannot fit a {prosthesis.side} {prosthesis.level} prosthesis to {model.name}"
    if missing := [name for name in LEG_JOINTS if name not in leg.joints or leg.joints[name][1].locked]:
        raise InputError(f"{label}: that leg has no free {missing[0]}")
    if existing := [body for body in find_prosthesis_bodies(model) if body in leg.bodies]:
        raise InputError(f"{label}: {existing[0]} is already a prosthesis")
    names = ("hip", "knee") if prosthesis.level == "above-knee" else ("knee", "ankle")
    proximal, joint = (leg.joints[name][0] for name in names)
    if joint.is_reversed:
        raise InputError(f"{label}: the joint {joint.name} is reversed")
    distal = {body.name for body in model.get_subtree(joint.child)}
    owners = {coordinate.name: x.child for x in model.joints for coordinate in x.coordinates}
    followers = {owners[x.dependent] for x in model.couplers if owners.get(x.independent) in distal} - distal
    devices = [*model.bushings, *model.frame_constraints]
    if attached := [x.name for x in devices if (distal | followers).intersection(x.bodies)]:  # type: ignore[attr-defined]
        raise InputError(f"{label}: {attached[0]} attaches to a body that the prosthesis replaces")
    start_m, end_m = (_convert_point(model, x.in_child.origin_m, x.child, joint.parent) for x in (proximal, joint))
    return _Amputation(joint, start_m, end_m, distal, followers)


def _convert_point(model: Model, point_m: Any, body: str, new_body: str) -> np.ndarray:
    """Express a point in another body's frame, in the default pose."""
    pose = model.body_by_name[new_body].default_pose
    return np.subtract(transform_point(model.body_by_name[body].default_pose, point_m), pose.origin_m) @ pose.rotation


def _shorten_paths(model: Model, amputation: _Amputation, components: ComponentIndex) -> set[str]:
    """Attach the hip's two-joint muscles to the residual femur. Return the other forces that reach the lost bodies."""
    osim, state, residual = (
        opensim(),
        components.opensim_model.initSystem(),
        components["Body"][amputation.joint.parent],
    )
    lost = amputation.distal_bodies | amputation.removed_bodies
    reaching = [muscle for muscle in model.muscles if lost.intersection(muscle.attachments)]
    trunk = {joint.child for joint in model.root_joints}
    removed = {muscle.name for muscle in reaching if trunk.isdisjoint(muscle.attachments)}
    removed |= {
        name
        for name, path in model.paths.items()
        if isinstance(path, GeometryPath) and lost.intersection(point.body for point in path.points)
    } - {muscle.name for muscle in reaching}
    axis_m, plans = amputation.end_m - amputation.start_m, []
    for muscle in (components["Force"][x.name] for x in reaching if x.name not in removed):
        if not (path := osim.GeometryPath.safeDownCast(muscle.updPath())):
            raise InputError(
                f"cannot shorten {muscle.getName()}: a {muscle.getPath().getConcreteClassName()} has no points"
            )
        points = list(path.getPathPointSet())
        points_m = np.array(
            [
                x.getParentFrame().findStationLocationInAnotherFrame(state, x.getLocation(state), residual).to_numpy()
                for x in points
            ]
        )
        fractions = (points_m - amputation.start_m) @ axis_m / (axis_m @ axis_m)
        is_proximal = [
            x < _RESIDUAL_LENGTH_FRACTION and components.get_body_name(point.getParentFrame()) not in lost
            for x, point in zip(fractions, points, strict=True)
        ]
        order = np.argsort(fractions)
        end_m = [np.interp(_RESIDUAL_LENGTH_FRACTION, fractions[order], column[order]) for column in points_m.T]
        plans.append((muscle, path, is_proximal, end_m, muscle.getLength(state)))
    for muscle, path, is_proximal, end_m, _ in plans:
        for index in reversed(range(len(is_proximal))):
            if not is_proximal[index]:
                path.updPathPointSet().remove(index)
        path.appendNewPathPoint(f"{muscle.getName()}_myodesis", residual, osim.Vec3(*end_m))
        for index in reversed(range(path.getWrapSet().getSize())):
            wrap = path.getWrapSet().get(index)
            if components.get_body_name(wrap.getWrapObject().getFrame()) in trunk:
                wrap.set_range(1, min(wrap.getEndPoint(), sum(is_proximal) + 1))
            else:
                path.updWrapSet().remove(index)
    state = components.opensim_model.initSystem()
    for muscle, *_, old_length_m in plans:  # as in scaling, this keeps the normalized fiber length
        scale = muscle.getLength(state) / old_length_m
        muscle.setOptimalFiberLength(muscle.getOptimalFiberLength() * scale)
        muscle.setTendonSlackLength(muscle.getTendonSlackLength() * scale)
    return removed


def _attach_socket(model: Model, amputation: _Amputation, side: str, components: ComponentIndex) -> None:
    """Insert a body for the socket and the pylon, which has the residual limb's frame."""
    osim, opensim_model = opensim(), components.opensim_model
    residual, joint = components["Body"][amputation.joint.parent], components["Joint"][amputation.joint.name]
    length_m, fraction = float(np.linalg.norm(amputation.end_m - amputation.start_m)), _RESIDUAL_LENGTH_FRACTION
    center_m = osim.Vec3(*amputation.get_point_m(fraction))
    socket = osim.Body(f"pros_socket_{side}", _SOCKET_KG, center_m, _make_rod_inertia(_SOCKET_KG, 0.8 * length_m))
    opensim_model.addBody(socket)
    no_rotation = osim.Vec3(0)
    opensim_model.addJoint(
        osim.WeldJoint(f"socket_{side}", residual, center_m, no_rotation, socket, center_m, no_rotation)
    )
    frame = osim.PhysicalOffsetFrame("pylon_end", socket, joint.getParentFrame().findTransformInBaseFrame())
    socket.addComponent(frame)
    joint.connectSocket_parent_frame(frame)

    scale_mass(residual, _RESIDUAL_MASS_FRACTION)
    residual.setInertia(osim.Inertia(*(residual.get_inertia().get(index) * fraction**2 for index in range(6))))
    old_center_m = np.array(model.body_by_name[amputation.joint.parent].center_m)
    residual.setMassCenter(osim.Vec3(*(amputation.start_m + (old_center_m - amputation.start_m) * fraction)))
    for mesh in filter(None, map(osim.Mesh.safeDownCast, residual.getComponentsList())):
        mesh.set_scale_factors(osim.Vec3(*(mesh.get_scale_factors().to_numpy() * (1, fraction, 1))))


def _make_rod_inertia(mass_kg: float, length_m: float) -> Any:
    """The rod is along y, with a radius of 4 cm."""
    transverse = mass_kg * (length_m**2 / 12 + 0.04**2 / 4)
    return opensim().Inertia(transverse, mass_kg * 0.04**2 / 2, transverse)


def _set_masses(model: Model, amputation: _Amputation, leg: Leg, components: ComponentIndex, motor_kg: float) -> None:
    foot = {body.name for body in model.get_subtree(leg.joints["ankle"][0].child)}
    for names, mass_kg in ((foot, _FOOT_KG), (amputation.distal_bodies - foot, _SHANK_KG)):
        old_mass_kg = sum(model.body_by_name[name].mass_kg for name in names)
        for name in names:
            scale_mass(components["Body"][name], (mass_kg + motor_kg) / old_mass_kg)


def _remove_components(model: Model, amputation: _Amputation, components: ComponentIndex, forces: set[str]) -> bytes:
    """Return the file without these forces and the removed bodies."""
    bodies = amputation.removed_bodies
    joints = [joint for joint in model.joints if joint.child in bodies]
    coordinates = {coordinate.name for joint in joints for coordinate in joint.coordinates}
    names = {"Force": forces, "Body": bodies, "Joint": {joint.name for joint in joints}}
    names["Constraint"] = {coupler.name for coupler in model.couplers if coupler.dependent in coordinates}
    names["Marker"] = {marker.name for marker in model.markers if marker.body in bodies}
    removed = [components[kind][name] for kind, kind_names in names.items() for name in kind_names]
    keys = {(x.getConcreteClassName(), x.getName()) for x in removed}
    root = ElementTree.fromstring(serialize_model(components.opensim_model).replace(b"::", b"--"))
    for parent in list(root.iter()):
        for element in list(parent):
            is_probe_entry = element.tag.endswith("MetabolicMuscleParameter") and element.get("name") in forces
            if is_probe_entry or (element.tag, element.get("name")) in keys:
                parent.remove(element)
    for element in root.iter():
        element.tag = element.tag.replace("--", "::")
    return b'<?xml version="1.0" encoding="UTF-8" ?>\n' + ElementTree.tostring(root)


def _add_joint_forces(model: Model, leg: Leg, joint: str, components: ComponentIndex, *, is_powered: bool) -> None:
    osim, name = opensim(), components["Coordinate"][leg.joints[joint][1].name].getName()
    spring = osim.SpringGeneralizedForce(name)
    spring.setName(f"pros_{joint}_spring_{leg.side}")
    if joint == "ankle":
        spring.setStiffness(round(_ANKLE_STIFFNESS_PER_KG * model.mass_kg))
        spring.setViscosity(_ANKLE_DAMPING_N_M_S_PER_RAD)
    else:
        spring.setStiffness(_KNEE_STIFFNESS_N_M_PER_RAD)
        spring.setViscosity(_KNEE_DAMPING_N_M_S_PER_RAD)
        low_deg, high_deg = sorted((0.0, math.copysign(_KNEE_RANGE_DEG, leg.flexion_signs[joint])))
        stop = osim.CoordinateLimitForce(name, high_deg, 20.0, low_deg, 20.0, 0.25, 5.0)
        stop.setName(f"pros_knee_stop_{leg.side}")
        components.opensim_model.addForce(stop)
    components.opensim_model.addForce(spring)
    if is_powered:
        add_motor(components, f"{joint}_motor_{leg.side}", name, round(_MOTOR_N_M_PER_KG * model.mass_kg))

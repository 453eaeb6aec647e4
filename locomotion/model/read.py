"""Read a model through OpenSim."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from locomotion.errors import InputError
from locomotion.model import serialization
from locomotion.model.above_knee import derive_above_knee_source
from locomotion.model.components import ComponentIndex, open_with_elastic_tendons
from locomotion.model.description import GROUND, Body, Coupler, Force, FrameConstraint, Marker, Model, TransformAxis
from locomotion.model.floor import compute_floor_offset_m
from locomotion.model.opensim_io import BUNDLED, get_model_directory, make_load_error, opensim
from locomotion.model.read_constraints import read_constraint, read_prescribed_motion, sort_couplers
from locomotion.model.read_forces import read_force, read_motor, with_point_of_action
from locomotion.model.read_geometry import (
    UnsupportedError,
    convert_matrix,
    convert_transform,
    convert_vector,
    orient_joints,
    read_frame_pose,
    read_joint,
    read_transform_axes,
    transform_point,
)
from locomotion.model.read_muscles import read_muscle, read_muscle_path
from locomotion.model.validation import find_unsupported_structure
from locomotion.model.xml_scan import find_skipped_components

MAX_COMPONENT_COUNTS = {"bodies": 200, "coordinates": 200, "forces": 1000, "contact shapes": 200}
"""A full-body model has up to about 80 bodies, 40 coordinates and 330 muscles."""
MAX_FILE_BYTES = 20_000_000


def load_model(model: str | os.PathLike[str] | Model) -> Model:
    """Read a model, given a bundled one's name, or the path of an `.osim` file or of a `.json` description."""
    if isinstance(model, Model):
        return model
    name = os.fspath(model)
    path = get_model_directory() / BUNDLED[name.lower()] if name.lower() in BUNDLED else Path(name)
    try:
        with path.open("rb") as file:
            source = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read the model {name}: {error.strerror}. Give an .osim file or one of: {', '.join(BUNDLED)}"
        ) from None
    if path.suffix.lower() == serialization.SUFFIX:
        decoded = serialization.decode_model(name, source)
        return parse_model(name, decoded) if isinstance(decoded, bytes) else decoded
    return parse_model(name, derive_above_knee_source(source) if name.lower() == "above-knee" else source)


@functools.lru_cache(maxsize=16)
def parse_model(name: str, source: bytes) -> Model:
    """Read a model, given the content of its `.osim` file."""
    if len(source) > MAX_FILE_BYTES:
        raise InputError(f"the model {name} is over the limit of {MAX_FILE_BYTES // 10**6} MB")
    if b"<Model" not in source:
        raise InputError(f"{name} is not an OpenSim model: it has no <Model> element")
    try:
        components, rigid_muscles = open_with_elastic_tendons(source)
        _validate_size(name, components)
        default_state = opensim().State(components.opensim_model.initSystem())
        model = _read_model(name, source, components, default_state, rigid_muscles)
        if not model.get_children(GROUND):
            raise InputError(f"the model {name} has no joint whose parent is the ground")
        return replace(
            model,
            unsupported=(*model.unsupported, *find_unsupported_structure(model)),
            floor_offset_m=compute_floor_offset_m(model, components, default_state),
        )
    except RuntimeError as error:
        raise make_load_error(name, error) from None


def _validate_size(name: str, components: ComponentIndex) -> None:
    for (label, limit), kind in zip(
        MAX_COMPONENT_COUNTS.items(), ("Body", "Coordinate", "Force", "ContactGeometry"), strict=True
    ):
        if (count := len(components[kind])) > limit:
            raise InputError(f"the model {name} has {count:,} {label}, which is over the limit of {limit:,}")


def _read_model(
    name: str, source: bytes, components: ComponentIndex, default_state: Any, rigid_muscles: set[str]
) -> Model:
    opensim_model, resting_state = components.opensim_model, opensim().State(default_state)
    opensim_model.equilibrateMuscles(resting_state)
    opensim_model.realizeDynamics(default_state)
    skipped = tuple(find_skipped_components(source))
    unsupported = list(skipped)

    @contextmanager
    def record_unsupported(component_name: str) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            unsupported.append(f"{component_name} ({error})")

    joints = []
    for joint_name, joint in components["Joint"].items():
        axes: tuple[list[TransformAxis], list[TransformAxis]] = [], []
        with record_unsupported(joint_name):
            axes = read_transform_axes(joint, components)
        joints.append(read_joint(joint, *axes, components, default_state))

    forces: list[Force] = []
    other_forces: list[tuple[str, str]] = []
    for force_name, force in components["Force"].items():
        if not force.get_appliesForce():
            continue
        if muscle := opensim().Muscle.safeDownCast(force):
            path = None
            with record_unsupported(force_name):
                path = read_muscle_path(muscle, components, default_state)
            is_rigid = force_name in rigid_muscles
            forces.append(read_muscle(muscle, components, default_state, resting_state, path, is_rigid=is_rigid))
        elif opensim().ScalarActuator.safeDownCast(force):
            motor = read_motor(force, components)
            with record_unsupported(force_name):
                motor = with_point_of_action(motor, force, components, default_state)
            forces.append(motor)
        else:
            try:
                forces.append(read_force(force, components, default_state))
            except UnsupportedError as error:
                unsupported.append(f"{force_name} ({error})")
                other_forces.append((force_name, force.getConcreteClassName()))
    constraints = []
    for constraint_name, constraint in components["Constraint"].items():
        if constraint.get_isEnforced():
            with record_unsupported(constraint_name):
                constraints.append(read_constraint(constraint, components))
    for coordinate_name, coordinate in components["Coordinate"].items():
        if coordinate.getDefaultIsPrescribed():
            with record_unsupported(coordinate_name):
                constraints.append(read_prescribed_motion(coordinate, components))
    return Model(
        name=name,
        gravity_m_per_s2=convert_vector(opensim_model.getGravity().to_numpy()),
        bodies=tuple(_read_body(body_name, body, default_state) for body_name, body in components["Body"].items()),
        joints=orient_joints(joints),
        forces=tuple(forces),
        markers=tuple(_read_markers(components)),
        unsupported=(*unsupported, *_list_controllers(components)),
        couplers=sort_couplers([x for x in constraints if isinstance(x, Coupler)]),
        frame_constraints=tuple(x for x in constraints if isinstance(x, FrameConstraint)),
        other_forces=tuple(other_forces),
        skipped_components=skipped,
        source=source,
    )


def _list_controllers(components: ComponentIndex) -> Iterator[str]:
    for name, controller in components["Controller"].items():
        if controller.get_enabled():
            yield f"{name} ({controller.getConcreteClassName()})"


def _read_body(name: str, body: Any, state: Any) -> Body:
    (xx, yy, zz), (xy, xz, yz) = body.getInertia().getMoments().to_numpy(), body.getInertia().getProducts().to_numpy()
    inertia = convert_matrix([(xx, xy, xz), (xy, yy, yz), (xz, yz, zz)])
    default_pose = convert_transform(body.getTransformInGround(state))
    return Body(name, body.getMass(), convert_vector(body.getMassCenter().to_numpy()), inertia, default_pose)


def _read_markers(components: ComponentIndex) -> Iterator[Marker]:
    point_names = {"com", *components["Body"]}
    for name, marker in components["Marker"].items():
        prefix, frame = name, marker.getParentFrame()
        while prefix in point_names or (prefix != name and prefix in components["Marker"]):
            prefix += "_marker"
        point_names.add(prefix)
        location_m = transform_point(read_frame_pose(frame), marker.get_location().to_numpy())
        yield Marker(name, prefix, components.get_body_name(frame), location_m)

"""Read a motion: a table of coordinates, with any ground forces."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from locomotion.errors import InputError
from locomotion.model import Model
from locomotion.model.anatomy import with_roles
from locomotion.model.legs import get_coordinate_sides
from locomotion.motion.columns import Columns
from locomotion.motion.coordinates import (
    compute_dependent_positions,
    find_driven_coordinates,
    find_rotational_coordinates,
)
from locomotion.motion.force_columns import find_embedded_forces, open_force_file
from locomotion.motion.ground_forces import assign_to_feet
from locomotion.motion.plates import read_plates
from locomotion.motion.table import Table, format_names
from locomotion.motion.units import is_in_degrees, validate_translations
from locomotion.physics.poses import GroundReaction

_MAX_MAGNITUDE = 1e5
RANGE_TOLERANCE_RAD = 0.35
_TIME_TOLERANCE_S = 0.011
"""Forces may start or end one sample inside the motion."""


@dataclass(frozen=True, eq=False)
class Motion:
    model: Model
    """With the coordinates unlocked that the motion moves."""
    time_s: np.ndarray
    """Strictly increasing, shape (samples,)."""
    states: dict[str, np.ndarray]
    """The known fields of `model.get_default_state()`, each of shape (samples,), in SI units and radians."""
    notes: tuple[str, ...]
    """What was assumed or ignored in reading."""
    loads: dict[str, GroundReaction] = field(default_factory=dict)
    """By side, zero where the foot is on no plate. Empty without forces."""
    has_centers_of_pressure: bool = True
    """If false, the points of `loads` are placeholders under the feet, and cannot yield joint moments."""


def read_motion(
    columns: Columns,
    forces: str | os.PathLike[str] | None = None,
    anatomy: Mapping[str, str | Sequence[str]] | None = None,
    *,
    include_forces: bool = True,
) -> Motion:
    """`forces` is a table or an ExternalLoads file. Without it, any ground forces in the motion's table are read."""
    table, model = columns.table, with_roles(columns.model, anatomy or {})
    force_table, force_columns = (
        open_force_file(Path(forces), model) if forces else (table, find_embedded_forces(table))
    )
    used_columns = {column for name, column in columns.indices.items() if not name.endswith(".excitation")}
    used_columns |= {column for plate in force_columns if not forces for column in plate.indices}
    motion = _read_states(replace(columns, model=model), columns.list_notes(used_columns))
    if not (force_columns and include_forces):
        return motion

    force_time_s, plates = read_plates(force_table, force_columns, model)
    motion = _crop_to_forces(motion, force_table, force_time_s)
    loads, notes = assign_to_feet(plates, force_time_s, motion.model, motion.time_s, motion.states)
    has_points = all(plate.point_m is not None for plate in plates)
    if not has_points:
        notes.append(f"{force_table.path.name} has no centers of pressure, so joint moments are unknown.")
    if forces:
        notes += force_table.notes
    return replace(motion, loads=loads, has_centers_of_pressure=has_points, notes=(*motion.notes, *notes))


def _read_states(columns: Columns, notes: list[str]) -> Motion:
    table, model = columns.table, columns.model
    time_s, rows = table.parse_times(columns.time_column)
    # Files disagree on the unit of a dependent coordinate, so its column is never parsed.
    driven = find_driven_coordinates(model, set(columns.select("pos")))
    ignored = {f"{name}.{quantity}" for name in driven for quantity in ("pos", "vel")}
    indices = {name: i for name, i in columns.indices.items() if name not in ignored and ".excitation" not in name}
    states = {name: table.parse_column(column)[rows] for name, column in indices.items()}

    rotational = find_rotational_coordinates(model)
    unitless = {name for name, column in indices.items() if column not in table.unit_scales}
    names = [name for name in model.coordinates if name in rotational and f"{name}.pos" in unitless]
    names += [name for name in model.root_translations.values() if f"{name}.pos" in states]
    if is_in_degrees(table, model, time_s, {name: states[f"{name}.pos"] for name in names}, notes):
        angular_fields = {f"{name}.{quantity}" for name in rotational for quantity in ("pos", "vel")}
        states |= {name: np.radians(states[name]) for name in angular_fields & unitless}
    positions = {name: states[f"{name}.pos"] for name in model.coordinates if f"{name}.pos" in states}
    validate_translations(table, model, time_s, positions)
    for name, values in states.items():
        if (peak := np.abs(values).max()) > _MAX_MAGNITUDE:
            raise InputError(f"{table.path}: {name} reaches {peak:g}, over the limit of {_MAX_MAGNITUDE:g}")
    # A heading that wraps at half a turn would be a jump to filters and derivatives.
    for name in rotational.intersection(model.root_coordinates, positions):
        positions[name] = np.unwrap(positions[name], period=math.tau)
    positions |= compute_dependent_positions(model, positions)
    for name, values in positions.items():
        states[f"{name}.pos"] = values
        states.setdefault(f"{name}.vel", np.gradient(values, time_s))

    model = _unlock_moving_coordinates(model, positions)
    notes += _list_coordinate_notes(model, positions)
    return Motion(
        model, time_s, {name: states[name] for name in model.get_default_state() if name in states}, tuple(notes)
    )


def _unlock_moving_coordinates(model: Model, positions: Mapping[str, np.ndarray]) -> Model:
    """A motion may move a coordinate that the model locks for simulation."""
    moving = {name for name, q in positions.items() if np.abs(q - model.coordinates[name].default).max() > 1e-4}
    joints = (
        replace(
            joint, coordinates=tuple(replace(c, locked=c.locked and c.name not in moving) for c in joint.coordinates)
        )
        for joint in model.joints
    )
    return replace(model, joints=tuple(joints))


def _list_coordinate_notes(model: Model, positions: Mapping[str, np.ndarray]) -> list[str]:
    notes = []
    if missing := [name for name in model.free_coordinates if name not in positions]:
        notes.append(f"Coordinates with no column, which stay at their defaults: {format_names(missing)}.")
    angles = find_rotational_coordinates(model).intersection(positions)
    if out_of_range := [
        name
        for name in get_coordinate_sides(model)
        if name in angles
        and np.abs(positions[name] - positions[name].clip(*model.coordinates[name].range)).max() > RANGE_TOLERANCE_RAD
    ]:
        notes.append(f"Angles far outside the model's range, as with an inverted sign: {format_names(out_of_range)}.")
    return notes


def _crop_to_forces(motion: Motion, force_table: Table, force_time_s: np.ndarray) -> Motion:
    time_s = motion.time_s
    covered = (time_s >= force_time_s[0]) & (time_s <= force_time_s[-1])
    if time_s[0] >= force_time_s[0] - _TIME_TOLERANCE_S:
        covered |= time_s < force_time_s[0]
    if time_s[-1] <= force_time_s[-1] + _TIME_TOLERANCE_S:
        covered |= time_s > force_time_s[-1]
    if covered.all():
        return motion
    ranges = f"{force_time_s[0]:g} to {force_time_s[-1]:g} s of the motion's {time_s[0]:g} to {time_s[-1]:g} s"
    if covered.sum() < 2:
        raise InputError(f"{force_table.path} does not overlap the motion: it covers {ranges}")
    return replace(
        motion,
        time_s=time_s[covered],
        states={name: values[covered] for name, values in motion.states.items()},
        notes=(*motion.notes, f"The forces cover {ranges}. Only the overlap is used."),
    )

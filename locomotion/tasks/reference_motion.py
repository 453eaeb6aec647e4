"""Prepare a measured motion for tracking: filtered, resampled, overground, and on the model's floor."""

import math
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from locomotion.base_config import BaseConfig
from locomotion.engine import STEP_S
from locomotion.errors import InputError
from locomotion.mdp.initial_states import States
from locomotion.model import Model
from locomotion.model.anatomy import find_ankle_springs, require_legs
from locomotion.motion import match_columns, read_motion, read_table
from locomotion.motion.filtering import DEFAULT_LOWPASS_HZ, fit_lowpass_spline
from locomotion.motion.reading import RANGE_TOLERANCE_RAD
from locomotion.physics.couplers import apply_couplers
from locomotion.physics.equilibrium import equilibrate_fibers
from locomotion.physics.poses import Poses, has_skeleton
from locomotion.physics.system import MultibodySystem

MIN_DURATION_S, MAX_DURATION_S = 0.3, 600.0
_MIN_BELT_SPEED_M_PER_S = 0.2  # below this, the stance foot's motion is rolling and measurement error
_STANCE_QUANTILE = 0.6  # even a sprint has a foot on the ground in about this fraction of the samples
_CONTACT_HEIGHT_M = 0.025


class ReferenceMotion(BaseConfig):
    """The positions that the model follows, as a policy file stores them."""

    name: str
    positions: dict[str, tuple[float, ...]] = Field(repr=False, min_length=1)
    """By coordinate, in rad or m at every 10 ms step."""

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if len(lengths := {len(values) for values in self.positions.values()}) > 1 or min(lengths) < 2:
            raise ValueError("each coordinate needs the same number of positions, at least 2")
        return self

    def compute_targets(self, model: Model) -> States:
        """Return each free coordinate's `.pos` and `.vel`."""
        if missing := [name for name in model.free_coordinates if name not in self.positions]:
            raise InputError(f"the motion {self.name} was prepared for a model without {missing[0]}; give its file")
        return _add_speeds({name: np.array(self.positions[name]) for name in model.free_coordinates})


def read_reference_motion(path: Path, model: Model) -> ReferenceMotion:
    motion = read_motion(match_columns(read_table(path), model), include_forces=False)
    measured = {name: motion.states[f"{name}.pos"] for name in model.free_coordinates if f"{name}.pos" in motion.states}
    duration_s = round(float(motion.time_s[-1] - motion.time_s[0]), 9)
    if not MIN_DURATION_S <= duration_s <= MAX_DURATION_S:
        raise InputError(f"{path} lasts {duration_s:g} s: expected {MIN_DURATION_S:g} to {MAX_DURATION_S:g} s")
    _validate_fit(path, model, measured)
    time_s = motion.time_s[0] + STEP_S * np.arange(int(duration_s / STEP_S + 1e-6) + 1)
    spline = fit_lowpass_spline(motion.time_s, np.column_stack(list(measured.values())), DEFAULT_LOWPASS_HZ)
    positions = {name: np.full(len(time_s), model.coordinates[name].default) for name in model.free_coordinates}
    positions |= zip(measured, spline(time_s).T, strict=True)

    heights_m, velocities_m_per_s = _find_lowest_points(model, _add_speeds(positions))
    in_stance = heights_m <= np.quantile(heights_m, _STANCE_QUANTILE)
    belt_m_per_s = np.median(velocities_m_per_s[in_stance], axis=0) * (1, 0, 1)
    is_treadmill = np.linalg.norm(belt_m_per_s) > _MIN_BELT_SPEED_M_PER_S
    for axis, name in model.root_translations.items():
        if axis == "y":
            positions[name] += _get_standing_depth_m(model) - np.median(heights_m[in_stance])
        else:
            positions[name] -= is_treadmill * belt_m_per_s["xyz".index(axis)] * (time_s - time_s[0])
    return ReferenceMotion(name=path.name, positions={name: x.round(6).tolist() for name, x in positions.items()})


def compute_initial_states(model: Model, targets: States) -> States:
    """Return the targets with each stance foot at its standing depth in the floor, and the muscles at equilibrium."""
    heights_m = _find_lowest_points(model, targets)[0] - _get_standing_depth_m(model)
    states = {name: np.full(len(heights_m), value) for name, value in model.get_default_state().items()} | targets
    states = apply_couplers(model, states)
    if vertical := model.root_translations.get("y"):
        states[f"{vertical}.pos"] = targets[f"{vertical}.pos"] - np.where(heights_m < _CONTACT_HEIGHT_M, heights_m, 0.0)
    if model.unsupported:
        return states
    system = MultibodySystem(model)
    states = system.satisfy_constraints(states)
    return states | equilibrate_fibers(system, states)


def _validate_fit(path: Path, model: Model, measured: States) -> None:
    if not has_skeleton(model) or not all(leg.spheres for leg in require_legs(model).values()):
        raise InputError(f"tracking needs the joints and the feet's contact spheres of {model.name} to be supported")
    passive = {spring.coordinate for spring in find_ankle_springs(model)}
    flexions = [coordinate for leg in require_legs(model).values() for _, coordinate in leg.joints.values()]
    required = [coordinate.name for coordinate in flexions if not coordinate.locked and coordinate.name not in passive]
    if missing := [name for name in required if name not in measured]:
        raise InputError(
            f"{path} does not fit the model {model.name}: it has no column for {', '.join(missing)}. "
            f"Expected at least {', '.join(required)}"
        )
    for coordinate in (coordinate for coordinate in flexions if coordinate.name in required):
        angles_rad, (low, high) = measured[coordinate.name], coordinate.range
        excess_rad = np.abs(angles_rad - angles_rad.clip(low, high))
        if excess_rad.max() > RANGE_TOLERANCE_RAD:
            raise InputError(
                f"{path} does not fit the model {model.name}: {coordinate.name} reaches "
                f"{math.degrees(angles_rad[excess_rad.argmax()]):.0f} degrees, and its range is "
                f"{math.degrees(low):.0f} to {math.degrees(high):.0f}. Use the model that the motion was computed for"
            )


def _add_speeds(positions: States) -> States:
    states = {f"{name}.pos": values for name, values in positions.items()}
    return states | {f"{name}.vel": np.gradient(values, STEP_S) for name, values in positions.items()}


def _get_standing_depth_m(model: Model) -> float:
    """Return the height of the lowest sphere's lowest point in the default pose, which is negative."""
    return min(float(_compute_lowest_points_m(model, {}, 1)[..., 1].min()), 0.0)


def _compute_lowest_points_m(model: Model, states: States, sample_count: int) -> np.ndarray:
    """Return shape (spheres, samples, 3), relative to the floor."""
    poses, floor_m = Poses(model, states, sample_count), model.contacts[0].floor.origin_m[1]
    spheres = [sphere for leg in require_legs(model).values() for sphere in leg.spheres]
    return np.array([poses.compute_position_m(x.body, x.center_m) - (0.0, x.radius_m + floor_m, 0.0) for x in spheres])


def _find_lowest_points(model: Model, states: States) -> tuple[np.ndarray, np.ndarray]:
    """Return the height of the lowest sphere at each sample, and its velocity, of shape (samples, 3)."""
    sample_indices = np.arange(len(next(iter(states.values()))))
    points_m = _compute_lowest_points_m(model, states, len(sample_indices))
    lowest = points_m[..., 1].argmin(axis=0), sample_indices
    return points_m[lowest][:, 1], np.gradient(points_m, STEP_S, axis=1)[lowest]

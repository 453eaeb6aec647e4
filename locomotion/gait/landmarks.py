"""The trajectories of the pelvis, the center of mass, the heels and the toes, from which gait events are found."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from locomotion.gait.curves import compute_pelvis_angles
from locomotion.gait.motion import Gait
from locomotion.interpolation import interpolate
from locomotion.model.anatomy import Leg
from locomotion.model.description import Model, Vector
from locomotion.model.legs import find_legs, get_heel_position_m
from locomotion.motion.filtering import DEFAULT_LOWPASS_HZ, fit_lowpass_spline
from locomotion.physics.poses import compute_weight_n

LANDMARK_LOWPASS_HZ = 10.0
"""Fixed, so that events do not depend on the report's filter. 6 Hz would smear the short stance of a sprint."""
NOISE_LIMIT_M = 0.004
"""Above this noise in the landmarks, their velocities and accelerations are unreliable at single samples."""
_DEFAULT_FOOT_LENGTH_M = 0.18
_MAX_JITTER_M, _MAX_ACCELERATION_M_PER_S2 = 0.04, 300.0
_MAX_JITTER_NOISE_RATIO, _MIN_NOISE_SAMPLE_COUNT = 12.0, 12
_MAX_FREE_FALL_GRF_BW = 0.15
_MIN_PELVIS_HEIGHT_M, _FALL_HEIGHT_FRACTION = 0.15, 0.7


@dataclass(frozen=True, eq=False)
class Landmarks:
    time_s: np.ndarray
    raw_positions_m: dict[str, np.ndarray]
    """In the world frame, shape (samples, 3): `pelvis`, `com`, and `heel_<side>` and `toe_<side>` for each leg."""
    pelvis_yaw_rad: np.ndarray
    """Unwrapped, shape (samples,)."""
    vertical_grf_bw: dict[str, np.ndarray]
    """The vertical ground reaction force in body weights, by side. Empty without forces."""

    @property
    def sides(self) -> list[str]:
        return [name.removeprefix("heel_") for name in self.raw_positions_m if name.startswith("heel_")]

    @property
    def positions_m(self) -> dict[str, np.ndarray]:
        return self._filtered[0]

    @property
    def velocities_m_per_s(self) -> dict[str, np.ndarray]:
        return self._filtered[1]

    @cached_property
    def required_grf_bw(self) -> np.ndarray:
        """The total vertical force that the center of mass's acceleration implies: 1 at rest, and 0 in flight."""
        spline = fit_lowpass_spline(self.time_s, self.raw_positions_m["com"][:, 1], DEFAULT_LOWPASS_HZ)
        return 1 + spline(self.time_s, 2) / 9.81

    @cached_property
    def is_in_free_fall(self) -> np.ndarray:
        """The mask of the samples at which the body needs no support. All false if noise could imitate that."""
        return (self.required_grf_bw < _MAX_FREE_FALL_GRF_BW) & (self.noise_m < NOISE_LIMIT_M)

    @cached_property
    def noise_m(self) -> float:
        """The standard deviation of white noise in the noisiest landmark's position."""
        if len(self.time_s) < _MIN_NOISE_SAMPLE_COUNT:
            return 0.0
        # A fourth difference removes the motion, and multiplies the noise's variance by 70.
        differences_m = np.diff(np.stack(list(self.raw_positions_m.values()), axis=1), 4, axis=0)
        return float(np.median(np.linalg.norm(differences_m, axis=2), axis=0).max() / np.sqrt(70))

    @cached_property
    def discontinuity_times_s(self) -> np.ndarray:
        """The times at which a landmark jumps, as when markers leave the capture volume."""
        positions_m, intervals_s = np.stack(list(self.raw_positions_m.values()), axis=1), np.diff(self.time_s)
        velocity_changes = np.diff(np.diff(positions_m, axis=0) / intervals_s[:, None, None], axis=0)
        intervals_s = (intervals_s[1:] + intervals_s[:-1]) / 2
        jitter_m = _MAX_JITTER_M + _MAX_JITTER_NOISE_RATIO * self.noise_m
        limits_m_per_s = jitter_m / intervals_s + _MAX_ACCELERATION_M_PER_S2 * intervals_s
        return self.time_s[1:-1][np.linalg.norm(velocity_changes, axis=2).max(axis=1) > limits_m_per_s]

    def get_position_m(self, name: str, time_s: float) -> np.ndarray:
        return interpolate(self.positions_m[name], self.time_s, np.array(time_s))

    def get_slice(self, start_s: float, end_s: float) -> slice:
        """Return the samples between two times."""
        return slice(*np.searchsorted(self.time_s, (start_s, end_s)))

    def compute_mean(self, values: np.ndarray, start_s: float, end_s: float) -> float:
        """Average `values` of shape (samples,) between two times. Return 0 if no sample lies between them."""
        window = values[self.get_slice(start_s, end_s)]
        return float(window.mean()) if len(window) else 0.0

    def find_fall_time_s(self) -> float | None:
        """Return when the pelvis drops toward the feet and stays there. A slope or a squat is not a fall."""
        pelvis_m = self.raw_positions_m["pelvis"]
        feet_m = [position_m[:, 1] for name, position_m in self.raw_positions_m.items() if "_" in name]
        ground_m = np.min(feet_m, axis=0) if feet_m else np.zeros(len(pelvis_m))
        # The ground cannot descend by more than the horizontal distance traveled.
        distance_m = np.cumulative_sum(np.linalg.norm(np.diff(pelvis_m[:, ::2], axis=0), axis=1), include_initial=True)
        height_m = pelvis_m[:, 1] - np.maximum(ground_m, ground_m[0] - distance_m - 0.05)
        upright_m = np.quantile(height_m, 0.95)
        last_upright_index = np.flatnonzero(height_m >= _FALL_HEIGHT_FRACTION * upright_m)[-1:]
        if upright_m < _MIN_PELVIS_HEIGHT_M or last_upright_index[0] == len(height_m) - 1:
            return None
        return float(self.time_s[last_upright_index[0] + 1])

    @cached_property
    def _filtered(self) -> list[dict[str, np.ndarray]]:
        stacked_m = np.stack(list(self.raw_positions_m.values()), axis=1)
        spline = fit_lowpass_spline(self.time_s, stacked_m, LANDMARK_LOWPASS_HZ)
        return [dict(zip(self.raw_positions_m, spline(self.time_s, k).swapaxes(0, 1), strict=True)) for k in (0, 1)]


def compute_landmarks(gait: Gait) -> Landmarks:
    model, poses = gait.model, gait.poses
    positions_m = {"pelvis": poses.compute_position_m(model.pelvis), "com": poses.compute_center_of_mass_m()}
    for side, leg in find_legs(model).items():
        positions_m[f"heel_{side}"] = poses.compute_position_m(leg.foot, get_heel_position_m(leg))
        positions_m[f"toe_{side}"] = poses.compute_position_m(leg.foot, _get_toe_position_m(model, leg))
    vertical_grf_bw = {side: load.force_n[:, 1] / compute_weight_n(model) for side, load in gait.loads.items()}
    return Landmarks(gait.time_s, positions_m, compute_pelvis_angles(gait)[:, 0], vertical_grf_bw)


def compute_direction(heading_rad: np.ndarray | float) -> np.ndarray:
    """Return the horizontal unit vectors of headings about the vertical axis, shape (..., 3)."""
    return np.stack([np.cos(heading_rad), np.zeros_like(heading_rad), -np.sin(heading_rad)], axis=-1)


def _get_toe_position_m(model: Model, leg: Leg) -> Vector:
    """Return, in the foot's frame, its foremost contact sphere or distal joint, or else a point ahead of the heel."""
    x, y, z = get_heel_position_m(leg)
    candidates = [sphere.center_m for sphere in leg.spheres if sphere.body == leg.foot]
    candidates += [joint.in_parent.origin_m for joint in model.joints if joint.parent == leg.foot]
    ahead = [position_m for position_m in candidates if position_m[0] > x + _DEFAULT_FOOT_LENGTH_M / 4]
    return max(ahead, default=(x + _DEFAULT_FOOT_LENGTH_M, y, z))

"""Find stances from the motion alone. Velocities are relative to the pelvis, so a treadmill changes nothing."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from locomotion.gait.events import (
    OPPOSITE_SIDE,
    RUNNING_FLIGHT_FRACTION,
    Stance,
    Stances,
    find_spans,
    interpolate_crossing_s,
)
from locomotion.gait.landmarks import Landmarks, compute_direction
from locomotion.motion.filtering import fit_lowpass_spline

_HEADING_LOWPASS_HZ = 0.4  # removes the pelvis's rotation within a stride
_MIN_TRAVEL_SPEED_FRACTION, _MIN_LIFT_CORRELATION = 0.2, 0.35
_MIN_SWING_FRACTION, _MIN_SWING_RANGE_M = 0.25, (0.06, 0.15)
_MIN_TRUNCATED_SWING_SPEED_FRACTION = 0.3
_MAX_FLIGHT_GRF_BW, _MAX_FLIGHT_S = 0.4, 0.15
_WALKING_SPEED_FRACTIONS, _RUNNING_SPEED_FRACTIONS = (0.25, 0.0), (0.5, 0.8)
"""Of the peak backward speed, at the strike and at toe-off. Fitted to force plate events of public trials."""


@dataclass(frozen=True)
class SupportSpan:
    """The samples between two swings of a foot. In running, they include part of both flight phases."""

    side: str
    start: int
    end: int
    is_running: bool


def compute_travel_direction(landmarks: Landmarks) -> np.ndarray:
    """Return the horizontal direction of travel, shape (samples, 3). It keeps a fixed angle to the pelvis's yaw."""
    time_s, positions_m, velocities = landmarks.time_s, landmarks.positions_m, landmarks.velocities_m_per_s
    yaw_rad = fit_lowpass_spline(time_s, landmarks.pelvis_yaw_rad, _HEADING_LOWPASS_HZ)(time_s)
    axes = compute_direction(yaw_rad[:, None] + (0, np.pi / 2))
    foot_velocity = np.einsum("sak,sk->sa", axes, velocities["heel_r"] - velocities["heel_l"])
    # Only directions are summed, so that a tracking error cannot outweigh the steps.
    speed = np.linalg.norm(foot_velocity, axis=1, keepdims=True)
    foot_velocity *= np.minimum(1, np.quantile(speed, 0.75) / np.maximum(speed, 1e-12))
    axis = np.linalg.eigh(foot_velocity.T @ foot_velocity)[1][:, -1]
    axis, swing_velocity = axis * np.copysign(1, axis[0]), foot_velocity @ axis * np.copysign(1, axis[0])

    pelvis_speed = np.median(np.einsum("sak,sk->sa", axes, velocities["pelvis"]) @ axis)
    if abs(pelvis_speed) > _MIN_TRAVEL_SPEED_FRACTION * np.abs(swing_velocity).mean():
        axis *= np.sign(pelvis_speed)
    else:  # On a treadmill, the higher foot is the one that advances.
        lift_m = (positions_m["heel_r"] + positions_m["toe_r"] - positions_m["heel_l"] - positions_m["toe_l"])[:, 1]
        lift_m -= lift_m.mean()
        if lift_m @ swing_velocity < -_MIN_LIFT_CORRELATION * np.linalg.norm(lift_m) * np.linalg.norm(swing_velocity):
            axis = -axis
    return np.einsum("sak,a->sk", axes, axis)


def compute_contact_velocity(landmarks: Landmarks, side: str, direction: np.ndarray) -> np.ndarray:
    """Return the velocity of the heel or the toe, whichever advances less, shape (samples, 3)."""
    heel, toe = (landmarks.velocities_m_per_s[f"{point}_{side}"] for point in ("heel", "toe"))
    return np.where(np.vecdot(heel - toe, direction)[:, None] < 0, heel, toe)


def find_support_spans(landmarks: Landmarks, direction: np.ndarray) -> list[SupportSpan]:
    """Return each interval in which a foot moves against `direction` relative to the pelvis, by side and time."""
    speeds = {side: _compute_relative_speed(landmarks, side, direction) for side in landmarks.sides}
    return [
        SupportSpan(side, start, end, _is_running_stance(landmarks, start, end))
        for side, speed in speeds.items()
        for start, end in _find_stance_spans(landmarks.time_s, speed, speeds[OPPOSITE_SIDE[side]])
    ]


def detect_kinematic_stances(landmarks: Landmarks, direction: np.ndarray, spans: list[SupportSpan]) -> Stances:
    """Return the part of each span in which the foot's backward speed exceeds a fraction of its peak."""
    speeds = {side: _compute_relative_speed(landmarks, side, direction) for side in landmarks.sides}
    stances: Stances = {side: [] for side in speeds}
    time_s, peak_speeds = landmarks.time_s, [speeds[span.side][span.start : span.end].min() for span in spans]
    for span, peak_speed in zip(spans, peak_speeds, strict=True):
        if span.start == 0 or span.end == len(time_s):  # its peak may lie beyond the recording
            peak_speed = min(peak_speed, np.median(peak_speeds))
        speed, fractions = speeds[span.side], _RUNNING_SPEED_FRACTIONS if span.is_running else _WALKING_SPEED_FRACTIONS
        strike_level, off_level = np.multiply(fractions, peak_speed)
        after_strike, before_off = (
            span.start + np.flatnonzero(speed[span.start : span.end] <= level) for level in (strike_level, off_level)
        )
        if (span.start > 0 and not len(after_strike)) or (span.end < len(time_s) and not len(before_off)):
            continue
        strike_s, off_s = -np.inf, np.inf
        # A recording may start or end in a flight phase, which is part of the span.
        max_flight_s = _MAX_FLIGHT_S * span.is_running
        if span.start > 0 or (len(after_strike) and time_s[after_strike[0]] < time_s[0] + max_flight_s):
            strike_s = interpolate_crossing_s(time_s, speed, strike_level, after_strike[0])
        if span.end < len(time_s) or (len(before_off) and time_s[before_off[-1]] > time_s[-1] - max_flight_s):
            off_s = interpolate_crossing_s(time_s, speed, off_level, before_off[-1] + 1)
        stance = Stance(strike_s, off_s)
        has_swing = span.end - span.start < len(time_s)  # false in hopping
        is_skipping = has_swing and not span.is_running and landmarks.is_in_free_fall.mean() > RUNNING_FLIGHT_FRACTION
        stances[span.side].append(_remove_flight(landmarks, stance) if is_skipping else stance)
    return stances


def _remove_flight(landmarks: Landmarks, stance: Stance) -> Stance:
    """Keep the part between flight phases that has the largest impulse. In skipping, a foot trails in the air."""
    samples = landmarks.get_slice(stance.strike_s, stance.off_s)
    time_s, required_bw = landmarks.time_s[samples], landmarks.required_grf_bw[samples]
    if not (parts := find_spans(~landmarks.is_in_free_fall[samples])):
        return stance
    start, end = max(parts, key=lambda part: required_bw[slice(*part)].sum())
    return Stance(
        float(time_s[start]) if start else stance.strike_s, float(time_s[end]) if end < len(time_s) else stance.off_s
    )


def _compute_relative_speed(landmarks: Landmarks, side: str, direction: np.ndarray) -> np.ndarray:
    velocity = compute_contact_velocity(landmarks, side, direction) - landmarks.velocities_m_per_s["pelvis"]
    return np.vecdot(velocity, direction)


def _find_stance_spans(time_s: np.ndarray, speed: np.ndarray, opposite_speed: np.ndarray) -> list[tuple[int, int]]:
    """Return the sample ranges between a foot's swings, given both feet's forward speeds relative to the pelvis."""
    position_m, opposite_m = (
        np.cumulative_sum(v * np.gradient(time_s), include_initial=True) for v in (speed, opposite_speed)
    )
    swings = find_spans(speed > 0)
    longest_m = max((position_m[end] - position_m[start] for start, end in swings), default=0.0)
    min_length_m = np.clip(_MIN_SWING_FRACTION * longest_m, *_MIN_SWING_RANGE_M)
    min_truncated_speed = max(_MIN_TRUNCATED_SWING_SPEED_FRACTION * np.quantile(speed, 0.95), 0.3)

    merged: list[tuple[int, int]] = []
    for start, end in swings:
        length_m = position_m[end] - position_m[start]
        # In a squat or a jump, both feet move together relative to the pelvis.
        is_swing = min(length_m, length_m - (opposite_m[end] - opposite_m[start])) > min_length_m
        is_truncated = start == 0 or end == len(speed)
        if is_swing or (is_truncated and (speed - opposite_speed.clip(0))[start:end].max() > min_truncated_speed):
            if merged and position_m[merged[-1][1]] - position_m[start] < min_length_m / 2:
                start = merged.pop()[0]
            merged.append((start, end))
    bounds = [(0, 0), *merged, (len(speed), len(speed))]
    return [(start, end) for (_, start), (end, _) in pairwise(bounds) if start < end]


def _is_running_stance(landmarks: Landmarks, start: int, end: int) -> bool:
    """Whether the body is in free fall at the ends of this sample range. In walking, the force peaks there."""
    required_bw = landmarks.required_grf_bw
    quarter_count = max(1, (end - start) // 4)
    ends = [slice(start, start + quarter_count)] * (start > 0)
    ends += [slice(end - quarter_count, end)] * (end < len(required_bw))
    return bool(ends) and np.mean([required_bw[part].min() for part in ends]) < _MAX_FLIGHT_GRF_BW

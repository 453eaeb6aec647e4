"""Combine force plate contacts with kinematic events, where steps miss the plates or hit them only in part.

The evidence is the force deficit: the vertical force that the center of mass's acceleration requires, minus the
measured one. Forces that account for the motion are trusted, whatever the kinematic events are.
"""

from dataclasses import dataclass

import numpy as np

from locomotion.gait.events import OPPOSITE_SIDE, Stance, Stances, compute_overlaps_s, stack_stances
from locomotion.gait.landmarks import Landmarks
from locomotion.motion.filtering import DEFAULT_LOWPASS_HZ, fit_lowpass_spline

_MAX_DEFICIT_BW = 0.25
_MAX_BASELINE_DEFICIT_BW = 0.6
_MAX_SWING_GRF_BW = 0.6
_EVENT_TOLERANCE_S = 0.07
_SINGLE_SUPPORT_PART_COUNT, _DOUBLE_SUPPORT_FRACTION = 3, 0.2


@dataclass(frozen=True)
class _Match:
    """A kinematic stance, and the plate contacts that overlap it more than any other."""

    side: str
    stance: Stance
    contacts: list[Stance]

    @property
    def extent(self) -> Stance:
        return Stance(self.contacts[0].strike_s, self.contacts[-1].off_s)

    @property
    def offsets_s(self) -> list[float]:
        """The contacts' strike and toe-off times minus the kinematic ones. NaN beyond the recording."""
        pairs_s = ((self.extent.strike_s, self.stance.strike_s), (self.extent.off_s, self.stance.off_s))
        return [
            force_s - motion_s if abs(force_s) + abs(motion_s) < np.inf else np.nan for force_s, motion_s in pairs_s
        ]


def merge_stances(landmarks: Landmarks, contacts: Stances, kinematic: Stances) -> tuple[Stances, Stances]:
    """Return all stances, and the subset whose forces are missing or incomplete.

    Those take their kinematic events, shifted by the median offset between both methods over the complete contacts.
    """
    time_s = landmarks.time_s
    measured_bw = fit_lowpass_spline(
        time_s, np.sum(list(landmarks.vertical_grf_bw.values()), axis=0), DEFAULT_LOWPASS_HZ
    )(time_s)
    deficit_bw = landmarks.required_grf_bw - measured_bw
    matches = [match for side in kinematic for match in _match_contacts(side, kinematic[side], contacts.get(side, []))]
    # In jumping or marching in place, a kinematic stance spans many contacts and says nothing about them.
    hits = [match for match in matches if 0 < len(match.contacts) <= 2 and match.stance != Stance(-np.inf, np.inf)]

    deficits_bw = [_compute_single_support_deficit_bw(landmarks, deficit_bw, match, kinematic) for match in hits]
    # A deficit that all contacts share comes from the model's mass, and not from the foot's placement.
    baseline_bw = np.quantile(deficits_bw, 0.25, method="lower").clip(0) if len(hits) > 1 else 0.05
    limit_bw = _MAX_DEFICIT_BW + (baseline_bw if len(hits) > 3 else min(baseline_bw, _MAX_BASELINE_DEFICIT_BW))
    complete = [match for match, own_bw in zip(hits, deficits_bw, strict=True) if own_bw < limit_bw]

    invalid = [match for match in hits if match not in complete]
    invalid += _find_missed(landmarks, deficit_bw, matches)
    typical_s = {side: _compute_offsets_s(complete, side, min_count=3) for side in kinematic}
    unloaded_s = {side: stack_stances([m.stance for m in invalid if m.side == side]) for side in kinematic}
    invalid += [
        match
        for match in complete
        if _is_truncated(landmarks, deficit_bw, match, typical_s[match.side], limit_bw)
        or _includes_opposite_foot(landmarks, match, unloaded_s[OPPOSITE_SIDE[match.side]])
    ]
    complete = [match for match in complete if match not in invalid]

    stances, unmeasured = {}, {}
    for side in kinematic:
        strike_offset_s, off_offset_s = _compute_offsets_s(complete, side, min_count=1).tolist()
        rejected = [match for match in invalid if match.side == side]
        unmeasured[side] = [
            Stance(match.stance.strike_s + strike_offset_s, match.stance.off_s + off_offset_s) for match in rejected
        ]
        discarded = {contact for match in rejected for contact in match.contacts}
        stances[side] = sorted({*contacts.get(side, []), *unmeasured[side]} - discarded)
        unmeasured[side] += discarded
    return stances, unmeasured


def _match_contacts(side: str, stances: list[Stance], contacts: list[Stance]) -> list[_Match]:
    matches, bounds_s = [_Match(side, stance, []) for stance in stances], stack_stances(stances)
    for contact in contacts:
        if (overlaps_s := compute_overlaps_s(contact, bounds_s)).any():
            matches[overlaps_s.argmax()].contacts.append(contact)
    return matches


def _clip_to_recording(landmarks: Landmarks, stance: Stance) -> tuple[float, float]:
    """Return a stance's times without the ends of the recording, where the acceleration is unreliable."""
    first_s, last_s = landmarks.time_s[0] + _EVENT_TOLERANCE_S, landmarks.time_s[-1] - _EVENT_TOLERANCE_S
    return max(stance.strike_s, first_s), min(stance.off_s, last_s)


def _compute_single_support_deficit_bw(
    landmarks: Landmarks, deficit_bw: np.ndarray, match: _Match, kinematic: Stances
) -> float:
    """Return the largest mean deficit over the parts of the stance in which no other foot can carry load."""
    start_s, end_s = _clip_to_recording(landmarks, match.stance)
    # Both ends may be double support, even if no opposite stance was detected there.
    start_s, end_s = np.interp((_DOUBLE_SUPPORT_FRACTION, 1 - _DOUBLE_SUPPORT_FRACTION), (0, 1), (start_s, end_s))
    opposite_s = stack_stances(kinematic[OPPOSITE_SIDE[match.side]])
    for strike_s, off_s in opposite_s[compute_overlaps_s(match.stance, opposite_s) > 0]:
        if strike_s <= start_s:
            start_s = max(start_s, off_s + _EVENT_TOLERANCE_S)
        else:
            end_s = min(end_s, strike_s - _EVENT_TOLERANCE_S / 2)
    if end_s - start_s < _EVENT_TOLERANCE_S:
        return 0.0
    # Running's forces and their errors are both larger.
    scale = max(1.0, landmarks.compute_mean(landmarks.required_grf_bw, start_s, end_s))
    parts = np.array_split(deficit_bw[landmarks.get_slice(start_s, end_s)], _SINGLE_SUPPORT_PART_COUNT)
    return max((float(part.mean()) for part in parts if len(part)), default=0.0) / scale


def _find_missed(landmarks: Landmarks, deficit_bw: np.ndarray, matches: list[_Match]) -> list[_Match]:
    """Return the kinematic stances that have no contact, although the body was supported."""
    missed, undecided = [], []
    for match in (match for match in matches if not match.contacts):
        start_s, end_s = _clip_to_recording(landmarks, match.stance)
        if end_s - start_s < 2 * _EVENT_TOLERANCE_S:
            undecided.append(match)
        elif landmarks.compute_mean(deficit_bw, *np.interp((0.25, 0.75), (0, 1), (start_s, end_s))) > _MAX_DEFICIT_BW:
            missed.append(match)
    return missed + undecided if missed else []


def _is_truncated(
    landmarks: Landmarks, deficit_bw: np.ndarray, match: _Match, typical_offsets_s: np.ndarray, limit_bw: float
) -> bool:
    """Whether the contact starts late or ends early, while force is missing."""
    strike_s, off_s = typical_offsets_s + np.array(_clip_to_recording(landmarks, match.stance))
    return any(
        end_s - start_s > _EVENT_TOLERANCE_S and landmarks.compute_mean(deficit_bw, start_s, end_s) > limit_bw
        for start_s, end_s in ((strike_s, match.extent.strike_s), (match.extent.off_s, off_s))
    )


def _includes_opposite_foot(landmarks: Landmarks, match: _Match, opposite_invalid_s: np.ndarray) -> bool:
    """Whether the contact goes on bearing load in swing, while the opposite foot lacks its own force."""
    force_bw, margin_s = landmarks.vertical_grf_bw[match.side], 2 * _EVENT_TOLERANCE_S
    return bool(compute_overlaps_s(match.extent, opposite_invalid_s).any()) and any(
        force_bw[landmarks.get_slice(start_s, end_s)].max(initial=0) > _MAX_SWING_GRF_BW
        for start_s, end_s in (
            (match.extent.strike_s, match.stance.strike_s - margin_s),
            (match.stance.off_s + margin_s, match.extent.off_s),
        )
    )


def _compute_offsets_s(matches: list[_Match], side: str, *, min_count: int) -> np.ndarray:
    """Return the median strike and toe-off offsets of a side or, below `min_count` of them, of both sides, or zero."""
    offsets_s = np.array([match.offsets_s for match in matches]).reshape(-1, 2)
    is_same_side = np.array([match.side == side for match in matches], bool)
    medians_s = np.zeros(2)
    for index, column_s in enumerate(offsets_s.T):
        for selected in (np.isfinite(column_s), np.isfinite(column_s) & is_same_side):
            if selected.sum() >= min_count:
                medians_s[index] = np.median(column_s[selected])
    return medians_s

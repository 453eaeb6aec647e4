"""The text of a gait analysis: its classification, its assumptions and its omissions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from locomotion.gait.events import CONTACT_THRESHOLD_BW
from locomotion.gait.segmentation import FALL_DURATION_S, Segmentation
from locomotion.gait.spatiotemporal import MIN_TRAVEL_M
from locomotion.physics.poses import compute_weight_n

if TYPE_CHECKING:
    from locomotion.gait.analysis import Analysis

_MIN_REPORTED_SLOPE_DEG = 2.0


def format_verdict(segmentation: Segmentation) -> str:
    sides, step_count = [stride.side for stride in segmentation.strides], len(segmentation.steps)
    counts = f"{sides.count('r')} right and {sides.count('l')} left strides"
    counts = counts if sides else f"{step_count} step{'s' * (step_count > 1)} and no whole stride"
    is_skipping = segmentation.pattern == "running" and segmentation.has_double_support
    support = "both a flight phase and double support, as in skipping" if is_skipping else "no double support"
    text = {
        "walking": f"Walking: {counts}.",
        "running": f"Running: {counts}, with {support}.",
        "hopping": f"Hopping: {segmentation.hop_count} landings on one foot or on both together, and no strides.",
        "standing": "Standing: the feet stay where they are, and there are no strides.",
        "falling": "Falling, with no stride before it.",
        "no strides": "No whole stride: neither foot strikes twice with one strike of the other between.",
    }[segmentation.pattern]
    return text + (
        "" if segmentation.fall_time_s is None else f" The walker falls at {segmentation.fall_time_s:.2f} s."
    )


def list_notes(analysis: "Analysis") -> list[str]:
    return [
        *analysis.gait.notes,
        *_describe_events(analysis),
        *_describe_strides(analysis.segmentation),
        *_describe_surface(analysis.segmentation),
        *_describe_kinetics(analysis),
        *_describe_muscles(analysis),
    ]


def _describe_events(analysis: "Analysis") -> Iterator[str]:
    segmentation, (first_s, last_s) = analysis.segmentation, analysis.gait.time_s[[0, -1]]
    if not segmentation.landmarks.sides:
        yield "Left out: strides, since no left and right foot are found in the model."
    if not analysis.gait.loads:
        yield (
            "Left out: ground forces, joint moments and powers, since the motion has no forces. Gait events are "
            "estimated from each foot's velocity relative to the pelvis."
        )
    elif not segmentation.uses_forces:
        yield (
            "The gait that this one is compared with has no forces, so the events of both are estimated from each "
            "foot's velocity relative to the pelvis."
        )
    elif segmentation.threshold_bw > CONTACT_THRESHOLD_BW:
        yield (
            f"A foot drags in its swing, here or in a compared gait, so the contact threshold is "
            f"{segmentation.threshold_bw:.0%} of body weight, not {CONTACT_THRESHOLD_BW:.0%}. That shortens stance "
            "and double support."
        )
    unmeasured_count = sum(
        stance in segmentation.unmeasured_stances.get(side, ())
        and stance.off_s > first_s + 0.02
        and stance.strike_s < last_s - 0.02
        for side, stances in segmentation.stances.items()
        for stance in stances
    )
    if unmeasured_count:
        yield (
            f"Stances that miss the force plates, wholly or in part: {unmeasured_count}. Their events come from the "
            "motion, and their forces, moments and powers are left out."
        )


def _describe_strides(segmentation: Segmentation) -> Iterator[str]:
    if segmentation.is_half_cycle:
        yield (
            "The motion ends in the mirror image of its first pose, so it is taken as half of a symmetric cycle of "
            f"{segmentation.period_s:.2f} s. Asymmetry is unknown."
        )
    elif segmentation.period_s:
        yield (
            "The motion is too short for a stride of each leg, but it repeats, so it is taken as periodic with a "
            f"cycle of {segmentation.period_s:.2f} s."
        )
    if len(times_s := segmentation.discontinuity_times_s):
        yield (
            f"The pose jumps at {len(times_s)} samples from {times_s[0]:.2f} to {times_s[-1]:.2f} s, as when markers "
            f"are lost. Strides left out for that: {segmentation.untracked_count}."
        )
    if count := len(segmentation.transient_strides):
        yield f"Strides of a start, a stop or a pause, which are left out of the means: {count}."
    if segmentation.strides and segmentation.fall_time_s is not None:
        yield f"Left out: the steps of the last {FALL_DURATION_S:g} s before the fall."


def _describe_surface(segmentation: Segmentation) -> Iterator[str]:
    surface = segmentation.surface
    if velocities := surface.belt_velocities:
        right, left = (f"{np.linalg.norm(velocities[side], axis=1).mean():.2f} m/s" for side in "rl")
        speeds = right if right == left else f"{right} on the right and {left} on the left"
        yield f"The stance foot moves at {speeds}, as on a treadmill. Speeds and lengths are relative to the belt."
    travels_m = np.reshape(
        [surface.compute_travel_m(s.side, s.start_s, s.end_s) for s in segmentation.strides], (-1, 3)
    )
    distance_m = np.linalg.norm(travels_m[:, ::2], axis=1).sum()
    slope_deg = np.degrees(np.arctan2(travels_m[:, 1].sum(), distance_m))
    if distance_m > MIN_TRAVEL_M * len(travels_m) and abs(slope_deg) > _MIN_REPORTED_SLOPE_DEG:
        direction = "uphill" if slope_deg > 0 else "downhill"
        yield f"The path runs {abs(slope_deg):.1f} degrees {direction}. Speeds and lengths are along the slope."


def _describe_kinetics(analysis: "Analysis") -> Iterator[str]:
    gait, cutoff_hz = analysis.gait, analysis.options.lowpass_hz
    if not gait.episode:
        is_filtered = 0 < 2 * cutoff_hz * gait.duration_s < len(gait.time_s) - 1
        yield f"The coordinates are low-pass filtered at {cutoff_hz:g} Hz." if is_filtered else "No filter is applied."
    residuals_n = analysis.joint_moments.filter(list(gait.model.root_translations.values()))
    if count := (np.linalg.norm(residuals_n, axis=1) > compute_weight_n(gait.model)).sum():
        yield (
            f"At {count} of {len(gait.time_s)} samples, the ground reaction force and the motion disagree by more "
            "than the body's weight, as in an impact that the filter removes. Moments and powers are unreliable there."
        )
    if gait.loads and (gait.model.couplers or any("Constraint" in part for part in gait.model.unsupported)):
        yield "Joint moments treat each coordinate as unconstrained, as OpenSim's inverse dynamics tool does."


def _describe_muscles(analysis: "Analysis") -> Iterator[str]:
    gait, parameters = analysis.gait, analysis.metabolic_parameters
    if not gait.activations:
        yield "Left out: muscle activations, since the motion has none."
    if not gait.episode:
        yield "Left out: metabolic energy, since it needs a simulation's excitations."
    elif gait.model.motors:
        yield "Left out of the metabolic energy: the actuators that are not muscles."
    if parameters and parameters.probe_name and analysis.options.specific_tension_mpa is None:
        yield f"Metabolic energy uses the muscle masses and settings of the model's probe, {parameters.probe_name}."
    elif parameters:
        tension_mpa = next(iter(parameters.muscles.values())).specific_tension_pa / 1e6
        yield f"Metabolic energy uses muscle masses from a specific tension of {tension_mpa:.2f} MPa."

"""Typical walking. A phase is the fraction of a stride since that leg's heel strike."""

import functools
import math

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import rint, sin_cos, sqrt

STEPS_PER_MINUTE = 110.0
TOE_OFF_PHASE = 0.61
RAMP_START_S, RAMP_END_S = 0.7, 1.5
"""Gait penalties ramp up from zero between these times, since gait initiation is not a steady stride."""
TYPICAL_SPEED_M_PER_S = 1.25
_HARMONIC_COUNT = 5
_MIN_HIP_AMPLITUDE_RAD = 0.1  # keeps the gradient of the phase finite when standing
_STRIDE_RAD_PER_S = math.tau * STEPS_PER_MINUTE / 120
# Typical flexion in degrees by percent of the stride, fitted to no recording. The hip's is for a horizontal pelvis.
_KEYFRAMES = {
    "hip": {0: 22, 10: 20, 30: 2, 50: -15, 55: -15, 60: -10, 70: 8, 80: 21, 90: 24},
    "knee": {0: 4, 15: 19, 40: 5, 50: 13, 60: 38, 70: 62, 76: 60, 87: 28, 97: 2},
    "ankle": {0: 0, 7: -5, 20: 4, 45: 11, 53: 4, 62: -17, 80: -1, 90: 1},
}


def compute_stride_phase(time_s: Scalar, steps_per_minute: float, side: str = "r") -> Scalar:
    """Return a phase from 0 to 1. The right heel strikes as the episode begins."""
    strides = time_s * (steps_per_minute / 120) + (side == "l") / 2
    return strides - rint(strides - 0.5)


def compute_flexion_rad(joint: str, phase: Scalar) -> Scalar:
    """Evaluate a smooth curve through the keyframes of the `hip`, the `knee` or the `ankle`."""
    waves = [sin_cos(phase * (math.tau * harmonic)) for harmonic in range(1, _HARMONIC_COUNT + 1)]
    return _sum_series(_compute_fourier_series(joint), waves)


def estimate_flexions_rad(hip_difference_rad: Scalar, hip_difference_rad_per_s: Scalar) -> dict[str, Scalar]:
    """Return a leg's typical flexions by joint, given its hip's flexion minus the other hip's. This needs no clock.

    The difference oscillates once per stride, so the angle of its phase portrait determines the phase.
    """
    x, y = hip_difference_rad, -hip_difference_rad_per_s / _STRIDE_RAD_PER_S
    radius = sqrt(x * x + y * y + _MIN_HIP_AMPLITUDE_RAD**2)
    waves = [(y / radius, x / radius)]
    for _ in range(_HARMONIC_COUNT - 1):
        (sin, cos), (first_sin, first_cos) = waves[-1], waves[0]
        waves.append((sin * first_cos + cos * first_sin, cos * first_cos - sin * first_sin))
    return {joint: _sum_series(_compute_portrait_series(joint), waves) for joint in _KEYFRAMES}


def get_flexion_range_rad(joint: str) -> float:
    angles_deg = _KEYFRAMES[joint].values()
    return math.radians(max(angles_deg) - min(angles_deg))


def _sum_series(series: list[complex], waves: list[tuple[Scalar, Scalar]]) -> Scalar:
    """`waves` has the sine and cosine of each harmonic."""
    mean, *coefficients = series
    return mean.real + sum(2 * (c.real * cos - c.imag * sin) for c, (sin, cos) in zip(coefficients, waves, strict=True))


@functools.cache
def _compute_portrait_series(joint: str) -> list[complex]:
    """Return the Fourier series of the joint's flexion over the angle of the hips' phase portrait."""
    phases = np.arange(100) / 100
    difference_rad = compute_flexion_rad("hip", phases) - compute_flexion_rad("hip", phases + 0.5)
    angles_rad = np.arctan2(-np.gradient(difference_rad, math.tau * phases), difference_rad)
    curve_rad = np.interp(math.tau * phases, angles_rad, compute_flexion_rad(joint, phases), period=math.tau)
    return np.fft.rfft(curve_rad, norm="forward")[: _HARMONIC_COUNT + 1].tolist()


@functools.cache
def _compute_fourier_series(joint: str) -> list[complex]:
    percents, angles_deg = zip(*_KEYFRAMES[joint].items(), strict=True)
    curve_rad = np.radians(np.interp(np.arange(100), percents, angles_deg, period=100))
    return np.fft.rfft(curve_rad, norm="forward")[: _HARMONIC_COUNT + 1].tolist()

"""Paths over spheres and ellipsoids. As in OpenSim, each follows a plane section, and only where the line crosses it.

Dividing by the radii maps the ellipsoid to the unit sphere, which preserves planes and tangents.
"""

import math
from collections.abc import Iterable

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import atan2, clip, logical_not, maximum, minimum, sin_cos, sqrt, where
from locomotion.model.description import Wrap
from locomotion.physics.spatial import ZERO, Vector
from locomotion.physics.wrapping import Arc, Tangents

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_QUADRATURE = list(zip(((_NODES + 1) / 2).tolist(), (_WEIGHTS / 2).tolist(), strict=True))
_NEWTON_ITERATIONS = 4
_TINY = 1e-12
_AXIAL_BLEND_COSINES, _AXIAL_FADE_FRACTION = (0.7073, 0.9), 0.3  # OpenSim's, for its hybrid method


class _Chord:
    """The part of the line from `start_m` to `end_m` that is inside the ellipsoid."""

    def __init__(self, wrap: Wrap, start_m: Vector, end_m: Vector) -> None:
        self.wrap, self.start_m, self.end_m = wrap, start_m, end_m
        self.start, self.end = (_divide(point_m, wrap.radii_m) for point_m in (start_m, end_m))
        span = self.end - self.start
        middle = -self.start.dot(span) / maximum(span.dot(span), _TINY)
        nearest = self.start + span * middle
        half = sqrt(maximum((1 - nearest.dot(nearest)) / maximum(span.dot(span), _TINY), _TINY))
        self.is_crossing = (nearest.dot(nearest) < 1) & (middle > half) & (middle + half < 1)
        self.entry_m, self.span_m = start_m + (end_m - start_m) * (middle - half), (end_m - start_m) * (2 * half)

    def get_point_m(self, fraction: Scalar) -> Vector:
        return self.entry_m + self.span_m * fraction

    def compute_arc(self, side_m: Vector) -> Arc:
        """Return the arc in the plane of the line and of `side_m`, on that point's side of the line."""
        along = _normalize(self.end - self.start)
        offset = _divide(side_m, self.wrap.radii_m) - self.start
        up = _normalize(offset - along * offset.dot(along))
        center = self.start - along * self.start.dot(along) - up * self.start.dot(up)
        radius = sqrt(maximum(1 - center.dot(center), _TINY))
        (x, y, _), (end_x, end_y, _) = (
            Tangents(Vector((point.dot(along), point.dot(up), 0.0)), radius).get_point_m(sense)
            for point, sense in ((self.start, -1.0), (self.end, 1.0))
        )
        angle_rad = atan2(y * end_x - x * end_y, x * end_x + y * end_y)
        angle_rad = where(angle_rad < -0.01, angle_rad + math.tau, angle_rad)
        along_m, up_m, center_m = (_multiply(vector, self.wrap.radii_m) for vector in (along, up, center))
        speed_m: Scalar = self.wrap.radii_m[0] * radius
        if self.wrap.shape == "ellipsoid":
            speed_m = 0.0
            for fraction, weight in _QUADRATURE:
                sin, cos = sin_cos(angle_rad * fraction)
                speed_m = speed_m + weight * _compute_norm(along_m * (y * cos - x * sin) - up_m * (x * cos + y * sin))
        entry_m, exit_m = center_m + along_m * x + up_m * y, center_m + along_m * end_x + up_m * end_y
        return Arc(self.is_crossing, self.is_crossing, entry_m, exit_m, speed_m * angle_rad, 0.0)


def compute_sphere_arc(wrap: Wrap, start_m: Vector, end_m: Vector) -> Arc:
    chord = _Chord(wrap, start_m, end_m)
    side_m = _normalize(chord.get_point_m(0.5)) * wrap.radii_m[0]
    if wrap.quadrant:
        axis, sign = wrap.quadrant
        far = chord.compute_arc(-side_m)
        are_both_active = (start_m[axis] * sign > 0) & (end_m[axis] * sign > 0)
        is_far = logical_not(are_both_active) & ((far.entry_m + far.exit_m - start_m - end_m)[axis] * sign >= 0)
        side_m = side_m * where(is_far, -1.0, 1.0)
    return chord.compute_arc(side_m)


def compute_ellipsoid_arc(wrap: Wrap, start_m: Vector, end_m: Vector) -> Arc:
    chord = _Chord(wrap, start_m, end_m)
    axial_m, cosine, fade = _find_axial_point(chord)
    low, high = _AXIAL_BLEND_COSINES
    axial_weight = clip((cosine - low) / (high - low) * (fade if wrap.method == "hybrid" else 1.0), 0.0, 1.0)
    if wrap.method == "hybrid":
        blend_m = axial_m * axial_weight + _find_fan_point_m(chord) * (1 - axial_weight)
        side_m = _find_closest_point_m(wrap, blend_m)
    else:
        side_m = _find_closest_point_m(wrap, chord.get_point_m(0.5))
    if wrap.quadrant:
        axis, sign = wrap.quadrant
        # OpenSim reflects a point on the inactive side, and keeps the axial method's fraction of the reflection.
        reflected_m = Vector(-x * axial_weight if index == axis else x for index, x in enumerate(side_m))
        pairs = zip(_find_closest_point_m(wrap, reflected_m), side_m, strict=True)
        side_m = Vector(where(side_m[axis] * sign < 0, a, b) for a, b in pairs)
    return chord.compute_arc(side_m)


def _find_axial_point(chord: _Chord) -> tuple[Vector, Scalar, Scalar]:
    """Return the closest surface point within the principal plane that the chord crosses most steeply.

    Also return the cosine of that crossing, and a weight that fades to 0 where it is near the chord's ends.
    """
    x, y, z = cosines = Vector(map(abs, _normalize(chord.span_m)))
    is_x, is_y = (x >= y) & (x >= z), (y > x) & (y >= z)
    axis = Vector(where(mask, 1.0, 0.0) for mask in (is_x, is_y, logical_not(is_x | is_y)))
    fraction = -chord.entry_m.dot(axis) / where(chord.is_crossing, chord.span_m.dot(axis), 1.0)
    point_m = _find_closest_point_m(chord.wrap, chord.get_point_m(fraction), axis)
    return point_m, cosines.dot(axis), clip(minimum(fraction, 1 - fraction) / _AXIAL_FADE_FRACTION, 0.0, 1.0)


def _find_fan_point_m(chord: _Chord) -> Vector:
    """Return the surface point in the mean of the directions from the chord's points to their closest ones."""
    radii_m, direction = chord.wrap.radii_m, ZERO
    for fraction, weight in _QUADRATURE:
        closest_m = _find_closest_point_m(chord.wrap, chord.get_point_m(fraction))
        direction += _normalize(_divide(_divide(closest_m, radii_m), radii_m)) * weight
    return _find_closest_point_m(chord.wrap, chord.get_point_m(0.5) + _normalize(direction) * (sum(radii_m) / 3))


def _find_closest_point_m(wrap: Wrap, point_m: Vector, excluded_axis: Vector = ZERO) -> Vector:
    """Solve the secular equation for the Lagrange multiplier, by Newton's method from below.

    With a unit vector as `excluded_axis`, the search stays in the principal plane normal to it.
    """
    unit_m = max(wrap.radii_m)
    radii = [radius_m / unit_m for radius_m in wrap.radii_m]
    scaled = [radius * x / unit_m * (1 - flag) for radius, x, flag in zip(radii, point_m, excluded_axis, strict=True)]
    squares = [radius**2 + flag for radius, flag in zip(radii, excluded_axis, strict=True)]
    x, y, z = (abs(value) + 1e-6 - square for value, square in zip(scaled, squares, strict=True))
    multiplier = maximum(x, maximum(y, z))
    for _ in range(_NEWTON_ITERATIONS):
        inverses = Vector(1 / maximum(multiplier + square, 1e-6) for square in squares)
        point = _multiply(inverses, scaled)
        square_norm = maximum(point.dot(point), _TINY)
        multiplier = multiplier + square_norm * (sqrt(square_norm) - 1) / maximum(
            point.dot(_multiply(point, inverses)), _TINY
        )
    point = Vector(value / maximum(multiplier + square, 1e-6) for value, square in zip(scaled, squares, strict=True))
    return _multiply(_normalize(point), wrap.radii_m)


def _multiply(vector: Vector, factors: Iterable[Scalar]) -> Vector:
    return Vector(x * factor for x, factor in zip(vector, factors, strict=True))


def _divide(vector: Vector, divisors: Iterable[float]) -> Vector:
    return _multiply(vector, (1 / divisor for divisor in divisors))


def _compute_norm(vector: Vector) -> Scalar:
    return sqrt(maximum(vector.dot(vector), _TINY))


def _normalize(vector: Vector) -> Vector:
    return vector * (1 / _compute_norm(vector))

"""The shortest path from one point to another around a cylinder, on the side that OpenSim selects."""

import math
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import atan2, logical_not, maximum, sqrt, where
from locomotion.model.description import Wrap
from locomotion.physics.spatial import Vector

_GRAZING_ANGLE_RAD = 0.01  # rounding can make a grazing arc slightly negative, which is not a whole turn
_MIN_SQUARE_M2 = 1e-12


@dataclass(frozen=True)
class Arc:
    """Points are in the wrap object's frame."""

    is_possible: Scalar
    is_required: Scalar
    """Whether the straight line passes through the object."""
    entry_m: Vector
    exit_m: Vector
    length_m: Scalar
    detour_m: Scalar
    """How much longer the whole path is than the straight line."""


def compute_cylinder_arc(cylinder: Wrap, start_m: Vector, end_m: Vector) -> Arc:
    """On the unrolled surface the path is a straight line, so z is linear in the distance along its projection."""
    radius_m, span_m = cylinder.radii_m[0], end_m - start_m
    fraction = -_dot_xy(start_m, span_m) / maximum(_dot_xy(span_m, span_m), _MIN_SQUARE_M2)
    nearest_m = start_m + span_m * fraction
    is_crossing = (_dot_xy(nearest_m, nearest_m) < radius_m**2) & (fraction > 0) & (fraction < 1)
    start, end = Tangents(start_m, radius_m), Tangents(end_m, radius_m)
    is_counterclockwise, is_possible = _cross_xy(start_m, end_m) > 0, is_crossing
    if cylinder.quadrant:
        is_counterclockwise, is_possible = _apply_quadrant(cylinder, start, end, nearest_m, is_crossing)
    sense = where(is_counterclockwise, 1.0, -1.0)
    entry_m, exit_m = start.get_point_m(sense), end.get_point_m(-sense)
    angle_rad = atan2(sense * _cross_xy(entry_m, exit_m), _dot_xy(entry_m, exit_m))
    if cylinder.quadrant:  # only then can it take the longer way
        angle_rad = where(angle_rad < -_GRAZING_ANGLE_RAD, angle_rad + math.tau, angle_rad)
    projected_m = start.length_m + radius_m * angle_rad + end.length_m
    slope = span_m[2] / projected_m
    entry_z_m, exit_z_m = start_m[2] + slope * start.length_m, end_m[2] - slope * end.length_m
    is_on_surface = (abs(entry_z_m) <= cylinder.radii_m[2]) | (abs(exit_z_m) <= cylinder.radii_m[2])
    is_possible = is_possible & is_on_surface & start.is_outside & end.is_outside
    secant = sqrt(1 + slope * slope)
    return Arc(
        is_possible,
        is_possible & is_crossing,
        Vector((entry_m[0], entry_m[1], entry_z_m)),
        Vector((exit_m[0], exit_m[1], exit_z_m)),
        radius_m * angle_rad * secant,
        projected_m * secant - sqrt(span_m.dot(span_m)),
    )


class Tangents:
    """The two tangents from a point to a circle about the origin of the xy plane."""

    def __init__(self, point_m: Vector, radius_m: Scalar) -> None:
        square_m2 = _dot_xy(point_m, point_m)
        self.point_m, self.is_outside = point_m, square_m2 >= radius_m**2
        self.length_m = sqrt(maximum(square_m2 - radius_m**2, _MIN_SQUARE_M2))
        scale = radius_m / maximum(square_m2, radius_m**2)
        self._radial, self._lateral = scale * radius_m, scale * self.length_m

    def get_point_m(self, sense: Scalar) -> Vector:
        """Return the tangent point that is counterclockwise from the point for 1, or clockwise for -1."""
        (x, y, z), lateral = self.point_m, self._lateral * sense
        return Vector((self._radial * x - lateral * y, self._radial * y + lateral * x, z))


def _apply_quadrant(
    cylinder: Wrap, start: Tangents, end: Tangents, nearest_m: Vector, is_crossing: Scalar
) -> tuple[Scalar, Scalar]:
    """Return whether the path runs counterclockwise and whether it wraps, when only half of the surface is active."""
    assert cylinder.quadrant
    axis, sign = cylinder.quadrant

    def is_active(point_m: Vector) -> Scalar:
        return point_m[axis] >= 0 if sign > 0 else point_m[axis] < 0

    is_start_active, is_end_active = is_active(start.point_m), is_active(end.point_m)
    is_either_active, are_both_active = is_start_active | is_end_active, is_start_active & is_end_active
    passes_behind = logical_not(are_both_active | is_active(nearest_m))
    is_possible = is_crossing | logical_not(is_either_active) | passes_behind

    # The start's tangent points decide. If both or neither are active, the end's do, and then the longer arc.
    forward_entry, backward_entry = (start.get_point_m(sense) for sense in (1.0, -1.0))
    forward_exit, backward_exit = (end.get_point_m(sense) for sense in (-1.0, 1.0))
    is_forward_longer = _dot_xy(forward_entry, forward_exit) < _dot_xy(backward_entry, backward_exit)
    can_enter_forward, can_enter_backward = is_active(forward_entry), is_active(backward_entry)
    is_backward = is_active(backward_exit)
    is_undecided_forward = logical_not(is_backward) & (can_enter_forward | is_active(forward_exit) | is_forward_longer)
    is_counterclockwise = where(
        can_enter_forward,
        logical_not(can_enter_backward) | is_undecided_forward,
        logical_not(can_enter_backward) & is_undecided_forward,
    )
    return is_counterclockwise, is_possible


def _dot_xy(a: Vector, b: Vector) -> Scalar:
    return a[0] * b[0] + a[1] * b[1]


def _cross_xy(a: Vector, b: Vector) -> Scalar:
    return a[0] * b[1] - a[1] * b[0]

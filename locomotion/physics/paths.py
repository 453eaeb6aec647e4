"""The length of a path, and its Jacobian."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import logical_not, maximum, polynomial, sqrt, where
from locomotion.model.description import AnyPath, FunctionPath, GeometryPath, PathPoint, Polynomial, Wrap
from locomotion.physics.curves import evaluate
from locomotion.physics.ellipsoid_wrapping import compute_ellipsoid_arc, compute_sphere_arc
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import JointState, LinkMotion, compute_relative_transform, list_route_transforms
from locomotion.physics.spatial import ZERO, Transform, Vector, make_point_force
from locomotion.physics.wrapping import compute_cylinder_arc

type Motions = dict[str, LinkMotion]
_WRAP_PASS_COUNT = 2
_ARC_FUNCTIONS = {"cylinder": compute_cylinder_arc, "sphere": compute_sphere_arc, "ellipsoid": compute_ellipsoid_arc}


@dataclass(frozen=True)
class Path:
    length_m: Scalar
    length_jacobian_m: dict[str, Scalar]
    """The derivative of the length with respect to each coordinate, which is minus the moment arm."""
    internal_jacobian_m: dict[str, Scalar]
    """The same for segments within one body, which change the lengthening speed but transmit no force."""
    given_speed_m_per_s: Scalar | None = None
    """The value of a `FunctionBasedPath`'s own function for the speed."""

    def compute_speed_m_per_s(self, speeds: Mapping[str, Scalar], *, include_internal: bool = True) -> Scalar:
        if self.given_speed_m_per_s is not None:
            return self.given_speed_m_per_s
        jacobians_m = (self.length_jacobian_m, self.internal_jacobian_m if include_internal else {})
        return sum(derivative_m * speeds[name] for x in jacobians_m for name, derivative_m in x.items())


@dataclass(frozen=True)
class _Point:
    """A path point, in the frame of its link."""

    body: str
    link: str
    location: Vector
    point_jacobian: dict[str, Vector]
    """The derivative of a moving point's location with respect to its coordinate."""
    present: Scalar


type _Segment = tuple[_Point, _Point, Scalar]
"""Two points, and whether the path runs straight between them."""


@dataclass(frozen=True)
class _WrappedArc:
    entry: _Point
    exit: _Point
    """Both are present where the path wraps here."""
    length_m: Scalar


def compute_path(path: AnyPath, tree: KinematicTree, joint_state: JointState, motions: Motions) -> Path:
    if isinstance(path, FunctionPath):
        return _compute_function_path(path, joint_state)
    length_jacobian_m: dict[str, Scalar] = defaultdict(float)
    internal_jacobian_m: dict[str, Scalar] = defaultdict(float)
    segments, length_m = _list_segments(path, tree, joint_state, motions)
    for start, end, present in segments:
        segment = _compute_segment(start, end, tree, motions)
        length_m = length_m + where(present, segment.length_m, 0.0)
        for coordinate, derivative in segment.length_jacobian_m.items():
            length_jacobian_m[coordinate] = length_jacobian_m[coordinate] + where(present, derivative, 0.0)
        for coordinate, derivative in segment.internal_jacobian_m.items():
            internal_jacobian_m[coordinate] = internal_jacobian_m[coordinate] + where(present, derivative, 0.0)
    return Path(length_m, dict(length_jacobian_m), dict(internal_jacobian_m))


def compute_unit_force(
    path: AnyPath, bodies: Collection[str], tree: KinematicTree, joint_state: JointState, motions: Motions
) -> Vector:
    """Return the force in the world that a unit tension applies to these bodies together."""
    force = ZERO
    if isinstance(path, FunctionPath):  # it applies generalized forces only
        return force
    for start, end, present in _list_segments(path, tree, joint_state, motions)[0]:
        if sign := (start.body in bodies) - (end.body in bodies):
            start_m, end_m = (motions[point.link].in_world.point_to_parent(point.location) for point in (start, end))
            span_m = end_m - start_m
            force += span_m * where(present, sign / maximum(sqrt(span_m.dot(span_m)), 1e-9), 0.0)
    return force


def _compute_function_path(path: FunctionPath, joint_state: JointState) -> Path:
    positions = [joint_state.positions[name] for name in path.coordinates]
    derivatives = zip(path.coordinates, path.length_jacobian_m, strict=True)
    jacobian_m = {name: _evaluate_polynomial(x, positions) for name, x in derivatives if name in joint_state.speeds}
    variables = [*positions, *(joint_state.speeds.get(name, 0.0) for name in path.coordinates)]
    speed_m_per_s = None if path.speed_m_per_s is None else _evaluate_polynomial(path.speed_m_per_s, variables)
    return Path(_evaluate_polynomial(path.length_m, positions), jacobian_m, {}, speed_m_per_s)


def _evaluate_polynomial(terms: Polynomial, variables: Sequence[Scalar]) -> Scalar:
    """Apply Horner's rule to each variable in turn."""
    if not (variables and terms):
        return sum((coefficient for _, coefficient in terms), 0.0)
    factors = [
        _evaluate_polynomial(tuple((powers[1:], x) for powers, x in terms if powers[0] == power), variables[1:])
        for power in range(1 + max(powers[0] for powers, _ in terms))
    ]
    return polynomial(factors, variables[0])


def _list_segments(
    path: GeometryPath, tree: KinematicTree, joint_state: JointState, motions: Motions
) -> tuple[list[_Segment], Scalar]:
    """Return the straight segments, and the total length on wrap surfaces in m."""
    points = [_locate_point(point, tree, joint_state) for point in path.points]
    spans = {(start, end): (points[start], points[end], present) for start, end, present in _find_spans(points)}
    arcs: dict[tuple[int, int], dict[int, _WrappedArc]] = {span: {} for span in spans}
    # Two wraps on one span depend on each other's tangent points, so each is solved again after the other.
    first_arcs: dict[tuple[tuple[int, int], int], _WrappedArc] = {}
    for index in path.wrap_order * (_WRAP_PASS_COUNT if len(path.wraps) > 1 else 1):
        wrap = path.wraps[index]
        first, last = wrap.point_range
        candidates = [span for span in spans if first <= span[0] and span[1] <= last]
        neighbors = [
            (
                [spans[span][0], *(arc.exit for other, arc in sorted(arcs[span].items()) if other < index)],
                [spans[span][1], *(arc.entry for other, arc in sorted(arcs[span].items())[::-1] if other > index)],
                spans[span][2],
            )
            for span in candidates
        ]
        for span, arc in zip(candidates, _wrap_spans(wrap, neighbors, tree, motions), strict=True):
            arcs[span][index] = arc
            first_arcs.setdefault((span, index), arc)
    segments, surface_m = [], 0.0
    for span, (start, end, present) in spans.items():
        on_span = [_with_first_points(arc, first_arcs[span, index]) for index, arc in sorted(arcs[span].items())]
        # Each stop is left from its second point, and reached at its first.
        stops = [(start, start), *((arc.entry, arc.exit) for arc in on_span), (end, end)]
        reached = [replace(start, present=True), *(arc.entry for arc in on_span), replace(end, present=True)]
        segments += [(stops[a][1], stops[b][0], present & is_direct) for a, b, is_direct in _find_spans(reached)]
        surface_m = surface_m + sum(where(arc.entry.present, arc.length_m, 0.0) for arc in on_span)
    return [segment for segment in segments if not _is_never(segment[2])], surface_m


def _with_first_points(arc: _WrappedArc, first: _WrappedArc) -> _WrappedArc:
    """OpenSim 4.6 caches the first tangent points that it finds, and uses them with the last pass's arc length."""
    entry, exit_point = (
        replace(new, location=_select_vector(old.present, old.location, new.location))
        for new, old in ((arc.entry, first.entry), (arc.exit, first.exit))
    )
    return _WrappedArc(entry, exit_point, arc.length_m)


def _select_vector(mask: Scalar, if_true: Vector, if_false: Vector) -> Vector:
    return Vector(where(mask, a, b) for a, b in zip(if_true, if_false, strict=True))


def _find_spans(points: Sequence[_Point]) -> Iterator[tuple[int, int, Scalar]]:
    """Yield two indices, and whether both points are present while every point between them is absent."""
    for index, start in enumerate(points):
        is_open = start.present
        for end_index, end in enumerate(points[index + 1 :], index + 1):
            yield index, end_index, is_open & end.present
            if end.present is True:
                break
            is_open = is_open & logical_not(end.present)


def _is_never(mask: Scalar) -> bool:
    return isinstance(mask, bool | np.bool_) and not mask


def _wrap_spans(
    wrap: Wrap,
    spans: Sequence[tuple[list[_Point], list[_Point], Scalar]],
    tree: KinematicTree,
    motions: Motions,
) -> list[_WrappedArc]:
    """Wrap the first span that crosses the object or else, among those that can wrap, the one with the least detour.

    A span has the points that it can start from and end at, of which the last present one counts, and its own presence.
    """
    link, offset = tree.body_offsets[wrap.body]
    frame = offset.compose(Transform.from_pose(wrap.frame))

    def locate_last_present(points: list[_Point]) -> Vector:
        first_m, *others_m = (
            frame.point_to_local(compute_relative_transform(tree, motions, x.link, link).point_to_parent(x.location))
            for x in points
        )
        for point, other_m in zip(points[1:], others_m, strict=True):
            first_m = _select_vector(point.present, other_m, first_m)
        return first_m

    compute_arc = _ARC_FUNCTIONS[wrap.shape]
    arcs = [compute_arc(wrap, locate_last_present(starts), locate_last_present(ends)) for starts, ends, _ in spans]
    is_possible = [arc.is_possible & present for arc, (*_, present) in zip(arcs, spans, strict=True)]
    costs = [where(arc.is_required, -1.0, arc.detour_m) if wrap.quadrant else -1.0 for arc in arcs]
    results = []
    for index, arc in enumerate(arcs):
        is_selected = is_possible[index]
        for other in (other for other in range(len(arcs)) if other != index):
            is_better = costs[other] <= costs[index] if other < index else costs[other] < costs[index]
            is_selected = is_selected & logical_not(is_possible[other] & is_better)
        ends = (_Point(wrap.body, link, frame.point_to_parent(x), {}, is_selected) for x in (arc.entry_m, arc.exit_m))
        results.append(_WrappedArc(next(ends), next(ends), arc.length_m))
    return results


def _locate_point(point: PathPoint, tree: KinematicTree, joint_state: JointState) -> _Point:
    link, offset = tree.body_offsets[point.body]
    frame = offset.compose(Transform.from_pose(point.frame))
    coordinate = next((curve.coordinate for curve in point.location_m if curve.coordinate), None)
    position, (low, high) = 0.0, (0.0, 0.0)
    if coordinate:
        position, (low, high) = joint_state.positions[coordinate], tree.model.coordinates[coordinate].range
    location, derivatives = [], []
    for curve in point.location_m:
        # OpenSim clamps the coordinate for the location, but not for its derivative.
        value, derivative, _ = evaluate(curve, position)
        at_low, at_high = float(evaluate(curve, low)[0]), float(evaluate(curve, high)[0])
        location.append(where(position < low, at_low, where(position > high, at_high, value)))
        derivatives.append(derivative)
    point_jacobian = (
        {coordinate: frame.rotation @ Vector(derivatives)} if coordinate and coordinate in joint_state.speeds else {}
    )
    present = True
    if point.condition:
        coordinate, low, high = point.condition
        present = (joint_state.positions[coordinate] >= low) & (joint_state.positions[coordinate] <= high)
    return _Point(point.body, link, frame.point_to_parent(Vector(location)), point_jacobian, present)


def _compute_segment(start: _Point, end: _Point, tree: KinematicTree, motions: Motions) -> Path:
    up, down = tree.find_route(start.link, end.link)
    origin = start.location
    for step in list_route_transforms(tree, motions, start.link, end.link):
        origin = step.point_to_local(origin)
    span = end.location - origin
    length_m = sqrt(span.dot(span))
    direction = span * (1 / maximum(length_m, 1e-9))
    if start.body == end.body:  # OpenSim applies no force within a body
        relative = {
            name: end.point_jacobian.get(name, ZERO) - start.point_jacobian.get(name, ZERO)
            for name in start.point_jacobian | end.point_jacobian
        }
        return Path(length_m, {}, {name: direction.dot(jacobian) for name, jacobian in relative.items()})

    # Propagate a unit force along the segment back to its start, and project it on each joint's axes.
    length_jacobian_m: dict[str, Scalar] = defaultdict(
        float, {name: direction.dot(point_jacobian) for name, point_jacobian in end.point_jacobian.items()}
    )
    unit_force = make_point_force(end.location, direction)
    for link in reversed(down):
        for coordinate, column in motions[link].motion_subspace.items():
            length_jacobian_m[coordinate] = length_jacobian_m[coordinate] + column.dot(unit_force)
        for step in reversed(motions[link].from_parent):
            unit_force = step.force_to_parent(unit_force)
    for link in reversed(up):
        for step in motions[link].from_parent:
            unit_force = step.inverse().force_to_parent(unit_force)
        for coordinate, column in motions[link].motion_subspace.items():
            length_jacobian_m[coordinate] = length_jacobian_m[coordinate] - column.dot(unit_force)
    for coordinate, point_jacobian in start.point_jacobian.items():
        length_jacobian_m[coordinate] = length_jacobian_m[coordinate] - unit_force.linear.dot(point_jacobian)
    return Path(length_m, length_jacobian_m, {})

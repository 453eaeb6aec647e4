"""The forces that make accelerations satisfy the constraints, by Lagrange multipliers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import where
from locomotion.model.description import CLOCK, FrameConstraint
from locomotion.physics.articulated import Accelerations, compute_forward_dynamics
from locomotion.physics.body_forces import BodyForces, FramePair, add_body_forces
from locomotion.physics.curves import evaluate
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import JointState, LinkMotion, compute_forward_kinematics
from locomotion.physics.spatial import (
    ZERO_6,
    Vector,
    compute_point_motion,
    cross_motion,
    make_point_force,
    make_spatial_vector,
)

type Solver = Callable[[Mapping[str, Vector], Mapping[str, Scalar]], Accelerations]
"""Returns the accelerations that forces on links and on coordinates cause."""
_STABILIZATION_RAD_PER_S = 100.0  # the frequency at which Baumgarte's method removes drift
_MIN_PIVOT_FRACTION, _MIN_PIVOT = 1e-4, 1e-9  # a row below either is redundant, as a weld's are in a planar model


@dataclass(frozen=True)
class ConstraintRow:
    """One scalar constraint. Its unit force is also its row of the Jacobian."""

    body_forces: BodyForces
    coordinate_forces: dict[str, Scalar]
    acceleration_error: Scalar
    """Its value when no coordinate accelerates."""
    position_error: Scalar = 0.0
    velocity_error: Scalar = 0.0

    def project(self, tree: KinematicTree, accelerations: Accelerations) -> Scalar:
        by_coordinate, by_link = accelerations
        total = sum(force.dot(by_link[tree.body_offsets[body][0]]) for body, force in self.body_forces)
        return total + sum(force * by_coordinate[name] for name, force in self.coordinate_forces.items())


def list_constraint_rows(
    tree: KinematicTree, joint_state: JointState, motions: dict[str, LinkMotion], lag_s: Scalar | None = None
) -> list[ConstraintRow]:
    """Given the time by which the speeds are older than the positions, frame constraints also correct drift."""
    rows, speeds = [], joint_state.speeds
    for coupler in tree.model.couplers:
        _, slope, curvature = evaluate(coupler.function, joint_state.positions[coupler.independent])
        forces = {coupler.dependent: 1.0} | ({coupler.independent: -slope} if coupler.independent in speeds else {})
        speed = 1.0 if coupler.independent == CLOCK else speeds.get(coupler.independent, 0.0)
        rows.append(ConstraintRow([], forces, -curvature * speed**2))
    for constraint in tree.model.frame_constraints:
        rows += _list_frame_rows(constraint, tree, motions, lag_s)
    return rows


def solve_constraints(
    tree: KinematicTree, rows: Sequence[ConstraintRow], free_accelerations: Accelerations, solve: Solver
) -> tuple[BodyForces, dict[str, Scalar]]:
    """Return the constraints' forces on bodies and on coordinates."""
    errors = [row.acceleration_error + row.project(tree, free_accelerations) for row in rows]
    multipliers = _compute_multipliers(tree, rows, errors, solve)[0]
    body_forces: BodyForces = []
    coordinate_forces: dict[str, Scalar] = defaultdict(float)
    for row, multiplier in zip(rows, multipliers, strict=True):
        body_forces += [(body, force * multiplier) for body, force in row.body_forces]
        for name, force in row.coordinate_forces.items():
            coordinate_forces[name] = coordinate_forces[name] + force * multiplier
    return body_forces, coordinate_forces


def compute_projection(tree: KinematicTree, joint_state: JointState, kind: Literal["pos", "vel"]) -> dict[str, Scalar]:
    """Return each coordinate's change that cancels the errors of that kind, to first order."""
    motions, inertias = compute_forward_kinematics(tree, joint_state), tree.compute_inertias({})

    def solve(forces: Mapping[str, Vector], torques: Mapping[str, Scalar]) -> Accelerations:
        return compute_forward_dynamics(
            tree, motions, inertias, forces, defaultdict(float), defaultdict(float, torques)
        )

    rows = list_constraint_rows(tree, joint_state, motions)
    errors = [row.position_error if kind == "pos" else row.velocity_error for row in rows]
    pairs = list(zip(*_compute_multipliers(tree, rows, errors, solve), strict=True))
    return {name: sum(x * response[0][name] for x, response in pairs) for name in tree.model.free_coordinates}


def _list_frame_rows(
    constraint: FrameConstraint, tree: KinematicTree, motions: dict[str, LinkMotion], lag_s: Scalar | None
) -> Iterator[ConstraintRow]:
    pair = FramePair.locate(constraint.bodies, constraint.frames, tree, motions)
    point_m, rows = pair.pose.origin, pair.pose.rotation.rows
    first_velocity, second_velocity = pair.convert_motions({name: x.velocity for name, x in motions.items()})
    first_bias, second_bias = pair.convert_motions({name: x.bias for name, x in motions.items()})
    velocity = second_velocity - first_velocity
    bias = second_bias - first_bias - cross_motion(first_velocity, velocity)
    point_velocity = compute_point_motion(point_m, velocity)
    small_angles_rad = ((rows[j][i] - rows[i][j]) / 2 for i, j in ((1, 2), (2, 0), (0, 1)))
    positions, velocities = make_spatial_vector(small_angles_rad, point_m), (*velocity.angular, *point_velocity)
    accelerations = (*bias.angular, *compute_point_motion(point_m, bias) + velocity.angular.cross(point_velocity))
    rate_per_s = 0.0 if lag_s is None else _STABILIZATION_RAD_PER_S
    for axis in constraint.axes:
        unit = Vector(float(index == axis) for index in range(6))
        forces = pair.apply_force(unit if axis < 3 else make_point_force(point_m, unit.linear))
        drift = (
            2 * (velocities[axis] - accelerations[axis] * (0.0 if lag_s is None else lag_s))
            + rate_per_s * positions[axis]
        )
        yield ConstraintRow(
            list(zip(constraint.bodies, forces, strict=True)),
            {},
            accelerations[axis] + rate_per_s * drift,
            positions[axis],
            velocities[axis],
        )


def _compute_multipliers(
    tree: KinematicTree, rows: Sequence[ConstraintRow], errors: list[Scalar], solve: Solver
) -> tuple[list[Scalar], list[Accelerations]]:
    """Return the multipliers that cancel `errors`, and the response to each row's unit force."""
    zeros = dict.fromkeys(tree.links, ZERO_6)
    responses = [solve(add_body_forces(tree, zeros, row.body_forces), row.coordinate_forces) for row in rows]
    matrix = [[row.project(tree, response) for response in responses] for row in rows]
    min_pivots = [_MIN_PIVOT_FRACTION * matrix[index][index] + _MIN_PIVOT for index in range(len(rows))]
    return _solve_symmetric(matrix, [-error for error in errors], min_pivots), responses


def _solve_symmetric(matrix: list[list[Scalar]], values: list[Scalar], min_pivots: list[Scalar]) -> list[Scalar]:
    """Gaussian elimination on the upper triangle of a positive semidefinite matrix. A redundant row's result is 0."""
    if not values:
        return []
    (pivot, *first_row), *other_rows = matrix
    is_independent = pivot > min_pivots[0]
    inverse = where(is_independent, 1 / where(is_independent, pivot, 1.0), 0.0)
    factors = [entry * inverse for entry in first_row]
    reduced = [
        [x - f * y for x, y in zip(row[1:], first_row, strict=True)] for row, f in zip(other_rows, factors, strict=True)
    ]
    reduced_values = [value - f * values[0] for value, f in zip(values[1:], factors, strict=True)]
    others = _solve_symmetric(reduced, reduced_values, min_pivots[1:])
    return [values[0] * inverse - sum(f * x for f, x in zip(factors, others, strict=True)), *others]

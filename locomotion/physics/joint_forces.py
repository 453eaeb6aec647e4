"""Passive forces on one coordinate or one path: limits, springs and expressions."""

from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import maximum, minimum, polynomial, where
from locomotion.model.description import ExpressionForce, Limit, PathSpring, Spring
from locomotion.physics.curves import evaluate
from locomotion.physics.expressions import evaluate_expression

_SPEED_PROBE = 0.01  # in rad/s or m/s


@dataclass(frozen=True)
class JointForce:
    force: Scalar
    damping: Scalar
    energy_j: Scalar


def compute_joint_force(force: Limit | Spring | ExpressionForce, position: Scalar, speed: Scalar) -> JointForce:
    if isinstance(force, Limit):
        return _compute_limit_force(force, position, speed)
    if isinstance(force, Spring):
        return _compute_spring_force(force, position, speed)
    return _compute_expression_force(force, position, speed)


def _compute_limit_force(limit: Limit, position: Scalar, speed: Scalar) -> JointForce:
    upper_excess, lower_excess = position - limit.upper, limit.lower - position
    if limit.lower <= limit.upper:
        return _compute_stop_force(limit, maximum(maximum(upper_excess, lower_excess), 0.0), upper_excess > 0, speed)
    # With crossed bounds both stops act at once, though OpenSim reports the energy of just one.
    upper = _compute_stop_force(limit, maximum(upper_excess, 0.0), True, speed)
    lower = _compute_stop_force(limit, maximum(lower_excess, 0.0), False, speed)
    energy_j = where(upper_excess > 0, upper.energy_j, lower.energy_j)
    return JointForce(upper.force + lower.force, upper.damping + lower.damping, energy_j)


def _compute_stop_force(limit: Limit, depth: Scalar, is_upper: Scalar, speed: Scalar) -> JointForce:
    stiffness = where(is_upper, limit.upper_stiffness, limit.lower_stiffness)
    fraction = minimum(depth / limit.transition, 1.0)
    blend = fraction**3 * polynomial((10.0, -15.0, 6.0), fraction)
    damping = limit.damping * blend
    elastic = stiffness * blend * where(is_upper, -depth, depth)
    blended_m2 = fraction**3 * polynomial((2.0, -2.5, 6 / 7), fraction) * depth**2
    energy_j = stiffness * where(fraction < 1, blended_m2, depth**2 / 2 - limit.transition**2 / 7)
    return JointForce(elastic - damping * speed, damping, energy_j)


def compute_path_spring_tension_n(spring: PathSpring, length_m: Scalar, speed_m_per_s: Scalar) -> Scalar:
    elastic_n = spring.max_force_n * evaluate(spring.force_length, length_m / spring.length_unit_m)[0]
    return where(length_m > spring.rest_length_m, elastic_n * (1 + spring.dissipation_s_per_m * speed_m_per_s), 0.0)


def _compute_expression_force(force: ExpressionForce, position: Scalar, speed: Scalar) -> JointForce:
    """The damping only stabilizes the integration, so a finite difference is enough. OpenSim reports no energy."""
    value, faster = (evaluate_expression(force.expression, position, x) for x in (speed, speed + _SPEED_PROBE))
    return JointForce(value, maximum((value - faster) / _SPEED_PROBE, 0.0), 0.0)


def _compute_spring_force(spring: Spring, position: Scalar, speed: Scalar) -> JointForce:
    stretch = position - spring.rest_position
    force = -spring.stiffness * stretch - spring.damping * speed
    return JointForce(force, spring.damping, spring.stiffness * stretch**2 / 2)

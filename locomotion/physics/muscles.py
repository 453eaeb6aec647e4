"""Activation dynamics, and a fiber in series with its tendon. Forces are normalized by the maximum."""

import math
from dataclasses import dataclass
from typing import Any

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import clip, exp, maximum, sqrt, where
from locomotion.model.description import DeGroote, Millard, Muscle, MuscleModel, Thelen
from locomotion.physics.degroote import DeGrooteFiber
from locomotion.physics.millard import MillardFiber
from locomotion.physics.thelen import ThelenFiber

_MIN_VELOCITY = 1e-3  # normalized; below it, the force-velocity curve counts as linear
type FiberModel = ThelenFiber | MillardFiber | DeGrooteFiber
_FIBER_MODELS: dict[type, Any] = {Thelen: ThelenFiber, Millard: MillardFiber, DeGroote: DeGrooteFiber}


@dataclass(frozen=True)
class Fiber:
    """A fiber's state over one substep or, if that has no duration, at an instant."""

    length_m: Scalar
    speed_m_per_s: Scalar
    tendon_force: Scalar
    fiber_force: Scalar
    fiber_model: FiberModel
    damping_s_per_m: Scalar = 0.0
    """The derivative of a rigid tendon's force with respect to the path's speed. It is 0 for an elastic tendon."""

    @property
    def active_force(self) -> Scalar:
        model = self.fiber_model
        passive = model.passive + model.damping * self.speed_m_per_s / model.max_velocity_m_per_s
        return where(self.fiber_force != 0, self.fiber_force - passive, 0.0)


def clamp_activation(muscle_model: MuscleModel, raw_activation: Scalar) -> Scalar:
    """Clamp for use. The state is never clamped: at zero excitation it sinks below the minimum, and responds late."""
    return clip(raw_activation, muscle_model.min_activation, 1.0)


def compute_activation_rate(muscle_model: MuscleModel, raw_activation: Scalar, excitation: Scalar) -> Scalar:
    activation = clamp_activation(muscle_model, raw_activation)
    scale = 0.5 + 1.5 * activation
    rise_per_s, fall_per_s = (1 / muscle_model.activation_time_s) / scale, scale / muscle_model.deactivation_time_s
    if isinstance(muscle_model, DeGroote):
        blend = 1 / (1 + exp(-2 * muscle_model.activation_smoothing * (excitation - activation)))
        return (excitation - activation) * (fall_per_s + blend * (rise_per_s - fall_per_s))
    return (excitation - activation) * where(excitation > activation, rise_per_s, fall_per_s)


def compute_elastic_fiber(
    muscle: Muscle,
    activation: Scalar,
    raw_length_m: Scalar,
    path_m: Scalar,
    path_m_per_s: Scalar = 0.0,
    substep_s: Scalar = 0.0,
) -> Fiber:
    """Return the fiber's mean speed and force over a substep that starts at these lengths.

    The fiber equation is stiff, so the speed is solved implicitly, with the tendon linearized.
    """
    min_length_m, width_m = _get_min_length_m(muscle), _compute_width_m(muscle)
    length_m = maximum(raw_length_m, min_length_m)
    projected_m = sqrt(length_m * length_m - width_m**2) if width_m else length_m
    secant = length_m / projected_m if width_m else 1.0
    fiber = _make_fiber_model(muscle, activation, length_m)
    tendon, tendon_derivative = fiber.compute_tendon_force((path_m - projected_m) / muscle.tendon_slack_m - 1)
    tendon_per_m = tendon_derivative / muscle.tendon_slack_m
    stiffness_per_s = (
        tendon_per_m * secant * secant + fiber.passive_derivative / muscle.optimal_fiber_m
    ) * fiber.max_velocity_m_per_s

    # Forces balance at the substep's midpoint for a slow fiber, which is second order, and at its end for
    # a stiff one, which prevents oscillation.
    evaluation_time_s = substep_s * (1 - 1 / (2 + stiffness_per_s * substep_s * fiber.inverse_damping))
    load = (tendon + tendon_per_m * path_m_per_s * evaluation_time_s) * secant - fiber.passive
    speed_m_per_s = fiber.solve_speed(load, stiffness_per_s * evaluation_time_s) * fiber.max_velocity_m_per_s

    clamped = (raw_length_m <= min_length_m) & (speed_m_per_s <= 0)
    speed_m_per_s = where(clamped, 0.0, speed_m_per_s)
    tendon = tendon + tendon_per_m * (path_m_per_s - speed_m_per_s * secant) * (substep_s / 2)
    if isinstance(fiber, DeGrooteFiber):  # it can push, and reports a damping force that its tendon does not carry
        damping = fiber.damping * speed_m_per_s / fiber.max_velocity_m_per_s
        return Fiber(length_m, speed_m_per_s, tendon, tendon * secant + damping, fiber)
    tendon = maximum(tendon, 0.0)
    return Fiber(length_m, speed_m_per_s, tendon, where(clamped, 0.0, tendon * secant), fiber)


def compute_isometric_imbalance(muscle: Muscle, activation: Scalar, raw_length_m: Scalar, path_m: Scalar) -> Scalar:
    """Return the tendon's force along the fiber minus the fiber's at rest. If it is positive, the fiber lengthens."""
    length_m = maximum(raw_length_m, _get_min_length_m(muscle))
    projected_m = sqrt(length_m * length_m - _compute_width_m(muscle) ** 2)
    fiber = _make_fiber_model(muscle, activation, length_m)
    tendon = fiber.compute_tendon_force((path_m - projected_m) / muscle.tendon_slack_m - 1)[0]
    return tendon * length_m / projected_m - fiber.passive - fiber.compute_active_force(0.0)


def compute_rigid_fiber(muscle: Muscle, activation: Scalar, path_m: Scalar, path_m_per_s: Scalar) -> Fiber:
    """The fiber spans the path minus the tendon slack length, and applies no force below its minimum length."""
    width_m = _compute_width_m(muscle)
    min_projected_m = max(math.sqrt(max(_get_min_length_m(muscle) ** 2 - width_m**2, 0.0)), 1e-9)
    taut = path_m - muscle.tendon_slack_m > min_projected_m
    projected_m = maximum(path_m - muscle.tendon_slack_m, min_projected_m)
    length_m = sqrt(projected_m * projected_m + width_m**2)
    cosine, fiber = projected_m / length_m, _make_fiber_model(muscle, activation, length_m)
    speed_m_per_s = where(taut, path_m_per_s * cosine, 0.0)
    speed = speed_m_per_s / fiber.max_velocity_m_per_s
    active = fiber.compute_active_force(speed)
    force = where(taut, active + fiber.passive, 0.0)
    force = force if isinstance(fiber, DeGrooteFiber) else maximum(force, 0.0)
    # The secant from zero speed keeps a substep from overshooting the steep middle of the curve.
    chord = (abs(active - fiber.compute_active_force(0.0)) + _MIN_VELOCITY / fiber.inverse_damping) / (
        abs(speed) + _MIN_VELOCITY
    )
    damping = where(force > 0, chord * cosine * cosine / fiber.max_velocity_m_per_s, 0.0)
    return Fiber(length_m, speed_m_per_s, force * cosine, force, fiber, damping)


def _make_fiber_model(muscle: Muscle, activation: Scalar, length_m: Scalar) -> FiberModel:
    muscle_model, length = muscle.muscle_model, length_m / muscle.optimal_fiber_m
    assert muscle_model is not None
    max_velocity_m_per_s = muscle.max_speed_fibers_per_s * muscle.optimal_fiber_m
    return _FIBER_MODELS[type(muscle_model)](muscle_model, activation, length, max_velocity_m_per_s)


def _get_min_length_m(muscle: Muscle) -> float:
    assert muscle.muscle_model is not None
    return muscle.muscle_model.min_fiber_m


def _compute_width_m(muscle: Muscle) -> float:
    return muscle.optimal_fiber_m * math.sin(muscle.pennation_rad)

"""OpenSim's `DeGrooteFregly2016Muscle`. Forces, lengths and speeds are normalized."""

import math

from locomotion.compiler.graph import Node, Scalar
from locomotion.compiler.maths import exp, log, minimum, sqrt, where
from locomotion.model.description import DeGroote

# The curves' constants are OpenSim's, which differ slightly from the paper's.
_GAUSSIANS = (
    # The height, the center, and the width's intercept and slope.
    (0.8150671134243542, 1.055033428970575, 0.162384573599574, 0.063303448465465),
    (0.433004984392647, 0.716775413397760, -0.029947116970696, 0.200356847296188),
    (0.1, 1.0, 0.353553390593274, 0.0),
)
_VELOCITY_GAIN, _VELOCITY_SLOPE, _VELOCITY_SHIFT, _VELOCITY_OFFSET = (
    0.3211346127989808,
    8.149,
    0.374,
    0.8825327733249912,
)
_PASSIVE_SHAPE, _SLACK_FIBER_LENGTH, _TENDON_SCALE = 4.0, 0.2, 0.2
_NEWTON_STEPS = 3


class DeGrooteFiber:
    """A fiber at one activation and length."""

    def __init__(self, muscle_model: DeGroote, activation: Scalar, length: Scalar, max_velocity_m_per_s: float) -> None:
        self._law, self.max_velocity_m_per_s, self.damping = muscle_model, max_velocity_m_per_s, muscle_model.damping
        self.passive: Scalar = 0.0
        self.passive_derivative: Scalar = 0.0
        if muscle_model.passive_strain_at_max_force is not None:
            rate = _PASSIVE_SHAPE / muscle_model.passive_strain_at_max_force
            offset = math.exp(rate * (_SLACK_FIBER_LENGTH - 1))
            growth, scale = exp(rate * (length - 1)), 1 / (math.exp(_PASSIVE_SHAPE) - offset)
            self.passive, self.passive_derivative = (growth - offset) * scale, growth * (rate * scale)
        x = (length - 1) / muscle_model.active_width_scale + 1
        self.force_length_multiplier = sum(
            height * exp(-0.5 * ((x - center) / (width + slope * x)) ** 2)
            for height, center, width, slope in _GAUSSIANS
        )
        self._isometric = activation * self.force_length_multiplier
        isometric_derivative = _VELOCITY_GAIN * _VELOCITY_SLOPE / math.hypot(_VELOCITY_SHIFT, 1)
        self.inverse_damping = 1 / (self._isometric * isometric_derivative + 1e-9)
        """The speed per unit of force, near zero speed."""

    def compute_tendon_force(self, strain: Scalar) -> tuple[Scalar, Scalar]:
        """Return the force, which is negative for a slack tendon, and its derivative with respect to strain."""
        rate = math.log(1 / _TENDON_SCALE + 1) / self._law.tendon_strain_at_max_force
        exponential = _TENDON_SCALE * exp(rate * strain)
        return exponential - _TENDON_SCALE, exponential * rate

    def compute_active_force(self, speed: Scalar) -> Scalar:
        multiplier = _VELOCITY_GAIN * _asinh(_VELOCITY_SLOPE * speed + _VELOCITY_SHIFT) + _VELOCITY_OFFSET
        return self._isometric * multiplier + self.damping * speed

    def solve_speed(self, load: Scalar, implicit_damping: Scalar) -> Scalar:
        """Solve `active force(v) = load - implicit_damping * v` for v. As in OpenSim, the fiber's damping has no part.

        With u for the argument's asinh, that is `a u + b sinh(u) = c`. Newton's method descends from an upper bound.
        """
        a, b = self._isometric * _VELOCITY_GAIN, implicit_damping / _VELOCITY_SLOPE + 1e-15
        c = load - self._isometric * _VELOCITY_OFFSET + b * _VELOCITY_SHIFT
        u = minimum(abs(c) / (a + b), _asinh(abs(c) / b))
        for _ in range(_NEWTON_STEPS if isinstance(load, Node) else 2 * _NEWTON_STEPS):
            sinh, cosh = _sinh_cosh(u)
            u = u - (a * u + b * sinh - abs(c)) / (a + b * cosh)
        return (where(c < 0, -1.0, 1.0) * _sinh_cosh(u)[0] - _VELOCITY_SHIFT) / _VELOCITY_SLOPE


def _asinh(x: Scalar) -> Scalar:
    return where(x < 0, -1.0, 1.0) * log(abs(x) + sqrt(x * x + 1))


def _sinh_cosh(x: Scalar) -> tuple[Scalar, Scalar]:
    half = exp(x) / 2
    return half - 0.25 / half, half + 0.25 / half

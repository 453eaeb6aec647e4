"""Evaluate a model's functions of one coordinate."""

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import count_at_most, lookup, polynomial
from locomotion.model.description import Curve


def evaluate(curve: Curve, x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Return the value, the first derivative and the second derivative."""
    return evaluate_piece(curve, count_at_most(curve.breaks, x) if curve.breaks else 0, x)


def evaluate_piece(curve: Curve, index: Scalar, x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    if isinstance(index, np.ndarray):  # one gather is many times faster than one for each power
        coefficients = list(curve.coefficient_array[:, index])
    else:
        coefficients = [lookup(coefficient, index) for coefficient in curve.coefficient_tables]
    distance = x - lookup(curve.origins, index)
    first_coefficients = [power * coefficient for power, coefficient in enumerate(coefficients)][1:]
    second_coefficients = [power * coefficient for power, coefficient in enumerate(first_coefficients)][1:]
    return (
        polynomial(coefficients, distance),
        polynomial(first_coefficients, distance),
        polynomial(second_coefficients, distance),
    )

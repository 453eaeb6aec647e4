"""Coordinate couplers. A dependent coordinate is always computed from its independent one, so it cannot drift."""

from collections.abc import Mapping

from locomotion.compiler.graph import Scalar
from locomotion.model.description import CLOCK, Model
from locomotion.physics.curves import evaluate

type CoordinateValues = dict[str, Scalar]


def apply_couplers(model: Model, fields: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """Return the fields with each dependent coordinate's `.pos` and `.vel` computed from the independent one's."""
    values = dict(fields)
    for coupler in model.couplers:
        if coupler.independent == CLOCK:
            position, speed = values.get(f"{CLOCK}.pos", 0.0), 1.0
        else:
            position = values.get(f"{coupler.independent}.pos", model.coordinates[coupler.independent].default)
            speed = values.get(f"{coupler.independent}.vel", 0.0)
        values[f"{coupler.dependent}.pos"], slope, _ = evaluate(coupler.function, position)
        values[f"{coupler.dependent}.vel"] = slope * speed
    return values


def reduce_jacobian(model: Model, positions: Mapping[str, Scalar], jacobian: CoordinateValues) -> CoordinateValues:
    """Return derivatives with respect to the independent coordinates alone."""
    reduced = dict(jacobian)
    for coupler in reversed(model.couplers):
        if coupler.independent == CLOCK:
            reduced.pop(coupler.dependent, None)
        elif coupler.dependent in reduced:
            slope = evaluate(coupler.function, positions[coupler.independent])[1]
            reduced[coupler.independent] = reduced.get(coupler.independent, 0.0) + slope * reduced.pop(
                coupler.dependent
            )
    return reduced

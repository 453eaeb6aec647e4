"""Add limits that a model lacks: forces at its coordinates' ranges, and bounds on its upper body's motors."""

import math

import numpy as np

from locomotion.model.anatomy import compute_upper_body_masses_kg
from locomotion.model.components import ComponentIndex, open_with_elastic_tendons
from locomotion.model.description import Model
from locomotion.model.editing import bound_motor, list_oversized_motors, parse_edited_model
from locomotion.model.opensim_io import opensim

_FREQUENCY_RAD_PER_S, _DAMPING_RATIO = 250.0, 0.5  # of a joint at its stop, which the longest substep resolves
_MAX_STIFFNESS_N_M_PER_RAD, _TRANSITION_DEG = 1146.0, 10.0  # those of the challenge's model
# Multiples of a joint's strength. They replace the muscles' impedance, without which a policy flails its trunk.
_TISSUE_STIFFNESS_PER_RAD, _TISSUE_DAMPING_S_PER_RAD = 1.1, 0.12


def list_unlimited_coordinates(model: Model) -> list[str]:
    """Return the joint angles that have a range of under a turn, and no force or coupler that could hold them in it."""
    excluded = {*model.root_coordinates, *(coupler.dependent for coupler in model.couplers)}
    excluded |= {force.coordinate for forces in (model.limits, model.expression_forces) for force in forces}
    coordinates = (model.coordinates[name] for name in model.free_coordinates if name not in excluded)
    return [x.name for x in coordinates if x.rotational and x.range[1] - x.range[0] < math.tau]


def with_joint_limits(model: Model) -> Model:
    """Each stop's stiffness suits its joint's inertia. A joint outside the legs also gets a spring and a damper."""
    if not (names := list_unlimited_coordinates(model)):
        return model
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    inertias_kg_m2, strengths_n_m = _compute_inertias(model, components), _estimate_strengths_n_m(model)
    for motor in list_oversized_motors(model):
        bound_motor(components, motor, strengths_n_m[str(motor.coordinate)])
    for name in names:
        inertia, (low_deg, high_deg) = inertias_kg_m2[name], map(math.degrees, model.coordinates[name].range)
        stiffness = min(inertia * _FREQUENCY_RAD_PER_S**2, _MAX_STIFFNESS_N_M_PER_RAD)
        per_deg = map(math.radians, (stiffness, 2 * _DAMPING_RATIO * math.sqrt(stiffness * inertia)))
        stiffness, damping = (float(f"{value:.3g}") for value in per_deg)
        opensim_name = components["Coordinate"][name].getName()
        limit = opensim().CoordinateLimitForce(
            opensim_name, high_deg, stiffness, low_deg, stiffness, damping, _TRANSITION_DEG
        )
        limit.setName(f"{name}_limit")
        components.opensim_model.addForce(limit)
    passive = {x.coordinate for forces in (model.limits, model.springs, model.expression_forces) for x in forces}
    for name in (name for name in strengths_n_m if name not in passive):  # a spring in a leg would count as a device
        tissue = opensim().SpringGeneralizedForce(components["Coordinate"][name].getName())
        tissue.setName(f"{name}_tissue")
        tissue.setStiffness(float(f"{_TISSUE_STIFFNESS_PER_RAD * strengths_n_m[name]:.3g}"))
        tissue.setViscosity(float(f"{_TISSUE_DAMPING_S_PER_RAD * strengths_n_m[name]:.3g}"))
        tissue.setRestLength(model.coordinates[name].default)
        components.opensim_model.addForce(tissue)
    return parse_edited_model(model, components, rigid_muscles)


def _estimate_strengths_n_m(model: Model) -> dict[str, float]:
    """By the upper body's coordinate: 100 N m for a trunk, and 5 for an arm. It scales as weight times length."""
    return {name: 0.9 * mass_kg ** (4 / 3) for name, mass_kg in compute_upper_body_masses_kg(model).items()}


def _compute_inertias(model: Model, components: ComponentIndex) -> dict[str, float]:
    """Return the inertia that a force on each coordinate meets in the default pose, with the others free."""
    state, matrix, indices = components.opensim_model.initSystem(), opensim().Matrix(), []
    for name in model.free_coordinates:
        state.updU().setToZero()
        components["Coordinate"][name].setSpeedValue(state, 1.0)
        indices.append(int(state.getU().to_numpy().argmax()))
    components.opensim_model.realizePosition(state)
    components.opensim_model.getMatterSubsystem().calcM(state, matrix)
    inverse = np.linalg.inv(matrix.to_numpy()[np.ix_(indices, indices)])
    return dict(zip(model.free_coordinates, (1 / inverse.diagonal()).tolist(), strict=True))

"""The longest substep that resolves each component's fastest mode, which the integrator steps explicitly."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from locomotion.model.description import Bushing, Material, Sphere
from locomotion.physics import articulated
from locomotion.physics.contact import compute_hertz_coefficient
from locomotion.physics.kinematics import compute_forward_kinematics
from locomotion.physics.spatial import ZERO_6, Transform, Vector, make_point_force
from locomotion.physics.system import MultibodySystem

MAX_TIME_CONSTANT_FRACTION = 0.5
"""A substep is at most this fraction of a muscle's time constants. Activation diverges beyond 1."""
MAX_PHASE_RAD = 2.0
"""A substep advances an elastic oscillation by at most this phase, beyond which it diverges."""
IMPACT_LOAD_BW = 3.0
"""Contact stiffens with load, so its stiffness is taken at this many body weights on one sphere."""


def compute_substep_limits_s(system: MultibodySystem) -> Iterator[tuple[str, float]]:
    """Yield each limiting parameter, as a text with its component and its value, and the longest substep it allows."""
    model = system.model
    for muscle in model.muscles:
        if muscle.has_activation_dynamics and muscle.muscle_model:
            time_constants_s = {
                "activation": muscle.muscle_model.activation_time_s,
                "deactivation": muscle.muscle_model.deactivation_time_s,
            }
            for name, time_s in time_constants_s.items():
                yield f"{muscle.name} has {name}_time_constant={time_s:g} s", MAX_TIME_CONSTANT_FRACTION * time_s

    motions = compute_forward_kinematics(system.tree, system.compute_joint_state(model.get_default_state()))
    inertias = system.tree.compute_inertias({})

    def compute_limit_s(stiffness: float, forces: Mapping[str, Vector], joint_forces: Mapping[str, float]) -> float:
        """From the acceleration along a unit force in the default pose, which is the inverse of the effective mass."""
        all_forces = dict.fromkeys(inertias, ZERO_6) | dict(forces)
        accelerations, link_accelerations = articulated.compute_forward_dynamics(
            system.tree, motions, inertias, all_forces, defaultdict(float), defaultdict(float, joint_forces)
        )
        inverse_mass = sum(force.dot(link_accelerations[link]) for link, force in forces.items())
        inverse_mass += sum(accelerations.get(name, 0.0) for name in joint_forces)
        return MAX_PHASE_RAD / math.sqrt(max(stiffness * inverse_mass, 1e-9))

    for spring in model.springs:
        text = f"{spring.name} has stiffness={spring.stiffness:g}"
        yield text, compute_limit_s(spring.stiffness, {}, {spring.coordinate: 1.0})
    for limit in model.limits:
        file_unit = math.radians(1) if model.coordinates[limit.coordinate].rotational else 1.0
        for name, stiffness in (("lower", limit.lower_stiffness), ("upper", limit.upper_stiffness)):
            text = f"{limit.name} has {name}_stiffness={stiffness * file_unit:g}"
            yield text, compute_limit_s(stiffness, {}, {limit.coordinate: 1.0})
    for bushing in model.bushings:
        for index, (stiffness, damping) in enumerate(zip(bushing.stiffness, bushing.damping, strict=True)):
            forces = _make_bushing_unit_forces(system, bushing, index)
            unit_limit_s = compute_limit_s(1.0, forces, {})
            if stiffness > 0:
                yield f"{bushing.name} has a stiffness of {stiffness:g}", unit_limit_s / math.sqrt(stiffness)
            if damping > 0:  # explicit damping diverges beyond twice the mass over the coefficient
                yield f"{bushing.name} has a damping of {damping:g}", 2 * (unit_limit_s / MAX_PHASE_RAD) ** 2 / damping
    impact_n = IMPACT_LOAD_BW * model.mass_kg * math.hypot(*model.gravity_m_per_s2)
    for contact in model.contacts:
        for sphere, material in zip(contact.spheres, contact.materials, strict=True):
            link, offset = system.tree.body_offsets[sphere.body]
            normal = motions[link].in_world.direction_to_local(Vector(contact.floor.normal))
            unit_force = make_point_force(offset.point_to_parent(Vector(sphere.center_m)), normal)
            text = f"{contact.name} has stiffness={material.stiffness_pa:g} Pa"
            yield text, compute_limit_s(_compute_contact_stiffness(material, sphere, impact_n), {link: unit_force}, {})


def _make_bushing_unit_forces(system: MultibodySystem, bushing: Bushing, index: int) -> dict[str, Vector]:
    """Return by link the opposite unit forces along one of the bushing's six axes, with its frames aligned."""
    forces: dict[str, Vector] = {}
    for body, frame, sign in zip(bushing.bodies, bushing.frames, (-1.0, 1.0), strict=True):
        link, offset = system.tree.body_offsets[body]
        force = offset.compose(Transform.from_pose(frame)).force_to_parent(
            Vector(sign * (k == index) for k in range(6))
        )
        forces[link] = forces.get(link, ZERO_6) + force
    return forces


def _compute_contact_stiffness(material: Material, sphere: Sphere, load_n: float) -> float:
    """Return the derivative of the Hertz force with respect to penetration at this load, in N/m."""
    return 1.5 * compute_hertz_coefficient(material, sphere.radius_m) ** (2 / 3) * load_n ** (1 / 3)

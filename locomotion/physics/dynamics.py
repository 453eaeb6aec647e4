"""The forces on a multibody system, and the resulting accelerations."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from locomotion.compiler.graph import Scalar, is_constant
from locomotion.model.description import ExpressionForce, Limit, Spring
from locomotion.model.limbs import has_free_arms
from locomotion.model.parameters import get_mass_scales, get_spring_overrides
from locomotion.physics import articulated
from locomotion.physics.actuators import MotorOutput, MuscleOutput, compute_motor_output, compute_muscle_output
from locomotion.physics.body_forces import BodyForces, add_body_forces, compute_body_load
from locomotion.physics.bushings import compute_bushing_forces
from locomotion.physics.constraints import list_constraint_rows, solve_constraints
from locomotion.physics.contact import ContactPoint, compute_ground_contacts, compute_obstacle_contacts
from locomotion.physics.joint_forces import (
    JointForce,
    compute_joint_force,
    compute_path_spring_tension_n,
)
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import JointState, LinkMotion, compute_forward_kinematics
from locomotion.physics.paths import Path, compute_path
from locomotion.physics.spatial import ZERO, Vector, cross_force, make_point_force, make_spatial_vector

_IMPLICIT_FRACTION = 0.6  # of a substep: 0.5 is the most accurate, but stiff friction then oscillates


@dataclass(frozen=True)
class Dynamics:
    motions: dict[str, LinkMotion]
    muscles: dict[str, MuscleOutput]
    motors: dict[str, MotorOutput]
    tensions_n: dict[str, Scalar]
    """By the name of each force that acts along a path."""
    body_forces: BodyForces
    """Those of bushings, constraints, and point and torque actuators."""
    contact_points: dict[str, list[ContactPoint]]
    joint_forces: dict[str, JointForce]
    accelerations: dict[str, Scalar]
    """The time derivatives of the joint state's speeds."""
    link_accelerations: dict[str, Vector]
    """Spatial accelerations, without each link's bias."""

    @property
    def actuators(self) -> dict[str, MuscleOutput | MotorOutput]:
        return {**self.muscles, **self.motors}


def compute_dynamics(
    tree: KinematicTree, joint_state: JointState, inputs: Mapping[str, Scalar], substep_s: Scalar = 0.0
) -> Dynamics:
    """Return the time derivatives at an instant or, given a substep, their means over it.

    Positions are those at the substep's midpoint. Speeds and muscle states are those at its start.
    """
    model, motions = tree.model, compute_forward_kinematics(tree, joint_state)
    torques: dict[str, Scalar] = defaultdict(float)
    dampings: dict[str, Scalar] = defaultdict(float)

    tensions_n: dict[str, Scalar] = {}
    body_forces: BodyForces = []

    def apply_tension(name: str, path: Path, tension_n: Scalar) -> None:
        tensions_n[name] = tension_n
        for coordinate, derivative_m in path.length_jacobian_m.items():
            torques[coordinate] = torques[coordinate] - derivative_m * tension_n

    muscles = {}
    for muscle in model.muscles:
        path = compute_path(model.paths[muscle.name], tree, joint_state, motions)
        output = muscles[muscle.name] = compute_muscle_output(muscle, path, joint_state, inputs, substep_s)
        apply_tension(muscle.name, path, output.fiber.tendon_force * output.max_force_n)
    motors = {motor.name: compute_motor_output(motor, inputs, substep_s) for motor in model.motors}
    for motor in model.motors:
        if motor.coordinate:
            torques[motor.coordinate] = torques[motor.coordinate] + motors[motor.name].force
        elif motor.load:
            body_forces += compute_body_load(motor.load, motors[motor.name].force, tree, motions)
        else:
            path = compute_path(model.paths[motor.name], tree, joint_state, motions)
            apply_tension(motor.name, path, motors[motor.name].force)
    for spring in model.path_springs:
        path = compute_path(spring.path, tree, joint_state, motions)
        speed_m_per_s = path.compute_speed_m_per_s(joint_state.speeds)
        apply_tension(spring.name, path, compute_path_spring_tension_n(spring, path.length_m, speed_m_per_s))
    for output in (muscles[muscle.name] for muscle in model.muscles if muscle.rigid_tendon):
        # A diagonal upper bound of the muscle's damping matrix.
        arms_m = {name: abs(derivative_m) for name, derivative_m in output.path.length_jacobian_m.items()}
        damping_n_s = output.fiber.damping_s_per_m * output.max_force_n * sum(arms_m.values())
        dampings |= {name: dampings[name] + damping_n_s * arm_m for name, arm_m in arms_m.items()}

    joint_forces, overrides = {}, get_spring_overrides(model, inputs)
    passive_forces: list[Limit | Spring | ExpressionForce] = [
        *model.limits,
        *(replace(s, **overrides.get(s.name, {})) for s in model.springs),
        *model.expression_forces,
    ]
    for passive_force in passive_forces:
        coordinate = passive_force.coordinate
        force = compute_joint_force(
            passive_force, joint_state.positions[coordinate], joint_state.speeds.get(coordinate, 0.0)
        )
        joint_forces[passive_force.name] = force
        torques[coordinate] = torques[coordinate] + force.force
        dampings[coordinate] = dampings[coordinate] + force.damping
    # Damping is stiff. Counting it as inertia for the length of the substep makes it implicit.
    joint_inertias = {name: dampings[name] * (substep_s * _IMPLICIT_FRACTION) for name in model.free_coordinates}

    inertias = tree.compute_inertias(get_mass_scales(model, inputs))
    rigid_inertias, gravity = dict(inertias), Vector(model.gravity_m_per_s2)
    forces = {
        name: inertia @ make_spatial_vector(ZERO, motions[name].in_world.direction_to_local(gravity))
        for name, inertia in inertias.items()
    }
    contact_points = {contact.name: compute_ground_contacts(contact, tree, motions) for contact in model.contacts}
    for contact_point in (contact_point for points in contact_points.values() for contact_point in points):
        forces[contact_point.link] += make_point_force(contact_point.point, contact_point.force)
        inertias[contact_point.link] += contact_point.compute_damping_inertia(substep_s * _IMPLICIT_FRACTION)
    for contact_point in compute_obstacle_contacts(tree, motions, inputs):  # frictionless, with negligible damping
        forces[contact_point.link] += make_point_force(contact_point.point, contact_point.force)
    for bushing in model.bushings:
        body_forces += zip(bushing.bodies, compute_bushing_forces(bushing, tree, motions), strict=True)
    forces = add_body_forces(tree, forces, body_forces)

    def solve(link_forces: Mapping[str, Vector], coordinate_forces: Mapping[str, Scalar]) -> articulated.Accelerations:
        """A trace shares the articulated inertias between the calls."""
        coordinate_forces = defaultdict(float, coordinate_forces)
        return articulated.compute_forward_dynamics(
            tree, motions, inertias, link_forces, joint_inertias, coordinate_forces
        )

    def accelerate(
        state: JointState, moving: dict[str, LinkMotion], lag_s: Scalar
    ) -> tuple[BodyForces, articulated.Accelerations]:
        """Add the terms of these speeds, which are `lag_s` older than the positions, and the constraints' forces."""
        net_forces = {
            name: force
            - cross_force(moving[name].velocity, rigid_inertias[name] @ moving[name].velocity)
            - inertias[name] @ moving[name].bias
            for name, force in forces.items()
        }
        if not (rows := list_constraint_rows(tree, state, moving, None if is_instant else lag_s)):
            return [], solve(net_forces, torques)
        on_bodies, on_coordinates = solve_constraints(tree, rows, solve(net_forces, torques), solve)
        net_torques = torques | {name: torques[name] + torque for name, torque in on_coordinates.items()}
        return on_bodies, solve(add_body_forces(tree, net_forces, on_bodies), net_torques)

    is_instant = is_constant(substep_s, 0)
    constraint_forces, accelerations = accelerate(joint_state, motions, substep_s / 2)
    if not is_instant and has_free_arms(model):
        # Arms are light and undamped, so their Coriolis terms need the midpoint's speeds, which are second order.
        speeds = {name: speed + accelerations[0][name] * (substep_s / 2) for name, speed in joint_state.speeds.items()}
        midpoint = replace(joint_state, speeds=speeds)
        constraint_forces, accelerations = accelerate(midpoint, compute_forward_kinematics(tree, midpoint), 0.0)
    body_forces += constraint_forces
    return Dynamics(motions, muscles, motors, tensions_n, body_forces, contact_points, joint_forces, *accelerations)

"""Compute every signal of a multibody system from its state."""

from collections.abc import Iterable, Mapping

from locomotion.compiler.graph import Scalar
from locomotion.model.description import Contact
from locomotion.model.parameters import get_mass_scales
from locomotion.model.signals import AXES, REACTION_FORCE
from locomotion.physics.ball_joint import compute_euler_angles
from locomotion.physics.dynamics import Dynamics
from locomotion.physics.loads import compute_intersegmental_load
from locomotion.physics.paths import compute_unit_force
from locomotion.physics.spatial import ZERO, ZERO_6, Transform, Vector, compute_point_motion, make_point_force
from locomotion.physics.system import MultibodySystem

_QUANTITIES = ("pos", "vel", "acc")


def compute_signals(system: MultibodySystem, inputs: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """Return the inputs and every signal of `list_model_signals`. A trace keeps only those that are used.

    Indexing the result also gives the signals that only `physiology` reads.
    """
    model, dynamics = system.model, system.compute_dynamics(inputs)
    signals = {f"{muscle.name}.strength": 1.0 for muscle in model.muscles}
    for name, coordinate in model.coordinates.items():
        signals |= {f"{name}.pos": coordinate.default, f"{name}.vel": 0.0, f"{name}.acc": 0.0}
    signals |= inputs
    signals |= {
        f"{name}.acc": acceleration for name, acceleration in system.compute_accelerations(inputs, dynamics).items()
    }

    center, mass_scales = [ZERO] * 3, get_mass_scales(model, inputs)
    masses_kg = {body.name: body.mass_kg * mass_scales.get(body.name, 1.0) for body in model.bodies}
    total_kg = sum(masses_kg.values())
    for body in model.bodies:
        link, offset = system.tree.body_offsets[body.name]
        motion = dynamics.motions[link]
        signals |= _name_point_signals(body.name, _compute_point_kinematics(system, dynamics, body.name, ZERO))
        signals |= _name_components(f"{body.name}.rot", compute_euler_angles(motion.in_world.compose(offset).rotation))
        signals |= _name_components(f"{body.name}.rot_vel", motion.in_world.rotation @ motion.velocity.angular)
        angular_acceleration = (motion.bias + dynamics.link_accelerations[link]).angular
        signals |= _name_components(f"{body.name}.rot_acc", motion.in_world.rotation @ angular_acceleration)
        body_center = _compute_point_kinematics(system, dynamics, body.name, Vector(body.center_m))
        center = [
            total + value * (masses_kg[body.name] / total_kg) for total, value in zip(center, body_center, strict=True)
        ]
    signals |= _name_point_signals("com", center)
    for marker in model.markers:
        signals |= _name_point_signals(
            marker.signal_prefix, _compute_point_kinematics(system, dynamics, marker.body, Vector(marker.location_m))
        )

    for name, muscle in dynamics.muscles.items():
        signals[f"{name}.activation"] = muscle.activation
        signals[f"{name}.fiber_length"] = muscle.fiber.length_m
        signals[f"{name}.fiber_velocity"] = muscle.fiber.speed_m_per_s
        signals[f"{name}.fiber_force"] = muscle.fiber.fiber_force * muscle.max_force_n
        signals[f"{name}.tendon_force"] = muscle.fiber.tendon_force * muscle.max_force_n
    for name, motor in dynamics.motors.items():
        signals |= {f"{name}.activation": motor.activation, f"{name}.force": motor.force}
    signals |= {f"{spring.name}.force": dynamics.tensions_n[spring.name] for spring in model.path_springs}
    for name, force in dynamics.joint_forces.items():
        signals |= {f"{name}.force": force.force, f"{name}.energy": force.energy_j}
    for contact in model.contacts:
        signals |= _compute_contact_signals(system, dynamics, contact)
    return _LazySignals(signals, system, dynamics)


class _LazySignals(dict[str, Scalar]):
    """Computes the rarely used signals on request, since tracing them would delay every start-up."""

    def __init__(self, signals: dict[str, Scalar], system: MultibodySystem, dynamics: Dynamics) -> None:
        super().__init__(signals)
        self._system, self._dynamics = system, dynamics

    def __missing__(self, name: str) -> Scalar:
        match name.rsplit(".", 1):
            case [muscle, "active_fiber_force"]:
                return self._dynamics.muscles[muscle].fiber.active_force * self._dynamics.muscles[muscle].max_force_n
            case [muscle, "force_length_multiplier"]:
                return self._dynamics.muscles[muscle].fiber.fiber_model.force_length_multiplier
            case [vector, "x" | "y" | "z"] if vector.endswith(f".{REACTION_FORCE}"):
                self.update(_name_components(vector, self._compute_reaction_force(vector.rpartition(".")[0])))
                return self[name]
        raise KeyError(name)

    def _compute_reaction_force(self, joint_name: str) -> Vector:
        system, model = self._system, self._system.model
        child = next(joint.child for joint in model.joints if joint.name == joint_name)
        bodies, joint_state = [body.name for body in model.get_subtree(child)], system.compute_joint_state(self)
        force_n = compute_intersegmental_load(model, self, bodies).linear
        motions = self._dynamics.motions
        for name, tension_n in self._dynamics.tensions_n.items():
            force_n -= compute_unit_force(model.paths[name], bodies, system.tree, joint_state, motions) * tension_n
        for body, force in self._dynamics.body_forces:
            if body in bodies:
                force_n -= motions[system.tree.body_offsets[body][0]].in_world.rotation @ force.linear
        return force_n


def _name_components(name: str, vector: Iterable[Scalar]) -> dict[str, Scalar]:
    return {f"{name}.{axis}": value for axis, value in zip(AXES, vector, strict=True)}


def _name_point_signals(name: str, motion: list[Vector]) -> dict[str, Scalar]:
    named = (
        _name_components(f"{name}.{quantity}", vector) for quantity, vector in zip(_QUANTITIES, motion, strict=True)
    )
    return {key: value for signals in named for key, value in signals.items()}


def _compute_point_kinematics(system: MultibodySystem, dynamics: Dynamics, body: str, location: Vector) -> list[Vector]:
    """Return a point's position, velocity and acceleration in the world."""
    link, offset = system.tree.body_offsets[body]
    motion, point = dynamics.motions[link], offset.point_to_parent(location)
    velocity = compute_point_motion(point, motion.velocity)
    acceleration = compute_point_motion(point, motion.bias + dynamics.link_accelerations[link])
    acceleration += motion.velocity.angular.cross(velocity)
    frame = motion.in_world
    return [frame.point_to_parent(point), frame.rotation @ velocity, frame.rotation @ acceleration]


def _compute_contact_signals(system: MultibodySystem, dynamics: Dynamics, contact: Contact) -> dict[str, Scalar]:
    """Follow OpenSim's record: each sphere reports the total on its body, about that body's origin."""
    total, on_bodies = ZERO_6, {sphere.body: ZERO_6 for sphere in contact.spheres}
    for sphere, contact_point in zip(contact.spheres, dynamics.contact_points[contact.name], strict=True):
        frame, offset = dynamics.motions[contact_point.link].in_world, system.tree.body_offsets[sphere.body][1]
        total += frame.force_to_parent(make_point_force(contact_point.point, contact_point.force))
        on_bodies[sphere.body] += Transform(frame.rotation).force_to_parent(
            make_point_force(contact_point.point - offset.origin, contact_point.force)
        )
    floor = system.tree.body_offsets[contact.floor.body][1]
    total = Transform(origin=-floor.origin).force_to_parent(total)  # about the origin of the floor's body
    records = {contact.name: total} | {f"{contact.name}.{s.name}": on_bodies[s.body] for s in contact.spheres}
    signals: dict[str, Scalar] = {}
    for name, record in records.items():
        signals |= _name_components(f"{name}.force", record.linear) | _name_components(f"{name}.torque", record.angular)
    return signals

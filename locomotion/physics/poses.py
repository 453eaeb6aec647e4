"""Kinematics and inverse dynamics of many known poses at once, on arrays with one entry per pose."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.model.description import GROUND, Model, Muscle
from locomotion.model.legs import find_legs, get_heel_position_m
from locomotion.physics.contact import compute_ground_contacts, compute_obstacle_contacts
from locomotion.physics.couplers import reduce_jacobian
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import JointState, compute_forward_kinematics
from locomotion.physics.paths import compute_path
from locomotion.physics.spatial import (
    ZERO,
    ZERO_6,
    Transform,
    Vector,
    cross_force,
    make_point_force,
    make_spatial_vector,
)

_MIN_VERTICAL_FORCE_N = 1.0


@dataclass(frozen=True)
class GroundReaction:
    """The ground's force and torque on one foot, in the world frame. Arrays have shape (poses, 3)."""

    force_n: np.ndarray
    point_m: np.ndarray
    """The center of pressure."""
    torque_nm: np.ndarray
    """About that point."""


def has_skeleton(model: Model) -> bool:
    """Whether the description has the transform axes of all joints. Only OpenSim supports some joint types."""
    return all(joint.rotations or joint.translations or not joint.coordinates for joint in model.joints)


def compute_weight_n(model: Model) -> float:
    return model.mass_kg * float(np.linalg.norm(model.gravity_m_per_s2))


def get_activations(model: Model, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the activations that `values` contains, by muscle, clamped to each muscle's range."""
    return {
        muscle.name: values[name].clip(muscle.muscle_model.min_activation if muscle.muscle_model else 0.0, 1.0)
        for muscle in model.muscles
        if (name := f"{muscle.name}.{'raw_activation' if muscle.has_activation_dynamics else 'excitation'}") in values
    }


def compute_ground_reactions(
    model: Model, values: Mapping[str, np.ndarray], pose_count: int
) -> dict[str, GroundReaction]:
    """Return the model's contact forces from the floor and obstacles, by side. Empty if it has no contacts."""
    if not has_skeleton(model):
        return {}
    poses, loads = Poses(model, values, pose_count), {}
    contact_points = [
        t for contact in model.contacts for t in compute_ground_contacts(contact, poses.tree, poses.motions)
    ]
    contact_points += compute_obstacle_contacts(poses.tree, poses.motions, {**model.parameter_defaults, **values})
    for side, leg in find_legs(model).items():
        if foot_contacts := [point for point in contact_points if point.link in leg.bodies]:
            forces = (
                poses.motions[t.link].in_world.force_to_parent(make_point_force(t.point, t.force))
                for t in foot_contacts
            )
            loads[side] = resolve_ground_reaction(
                poses.stack(sum(forces, ZERO_6)), poses.compute_position_m(leg.foot, get_heel_position_m(leg))
            )
    return loads


class Poses:
    """`values` has `<coordinate>.pos` and `.vel`. Missing coordinates are at their defaults."""

    def __init__(self, model: Model, values: Mapping[str, np.ndarray], pose_count: int) -> None:
        self.model, self.tree, self._pose_count = model, KinematicTree(model), pose_count
        self._joint_state = JointState(
            {name: values.get(f"{name}.pos", coordinate.default) for name, coordinate in model.coordinates.items()},
            {name: values.get(f"{name}.vel", 0.0) for name in model.free_coordinates},
        )
        self.motions = compute_forward_kinematics(self.tree, self._joint_state)

    def broadcast(self, value: Scalar) -> np.ndarray:
        """Return `value` with shape (poses,), even if it is constant."""
        return np.broadcast_to(np.asarray(value, float), self._pose_count)

    def stack(self, vector: Vector) -> np.ndarray:
        """Return `vector` with shape (poses, entries)."""
        return np.column_stack(list(map(self.broadcast, vector)))

    def get_transform(self, body: str) -> Transform:
        link, offset = self.tree.body_offsets[body]
        return self.motions[link].in_world.compose(offset)

    def compute_position_m(self, body: str, location_m: tuple[float, ...] = (0.0, 0.0, 0.0)) -> np.ndarray:
        return self.stack(self.get_transform(body).point_to_parent(Vector(location_m)))

    def compute_center_of_mass_m(self) -> np.ndarray:
        """Return the whole model's center of mass in the world frame, shape (poses, 3)."""
        bodies = self.model.bodies
        return np.average(
            [self.compute_position_m(b.name, b.center_m) for b in bodies], 0, [body.mass_kg for body in bodies]
        )

    def compute_moment_arms(self, muscle: Muscle) -> dict[str, np.ndarray]:
        """Return the moment arm in meters about each independent coordinate that the muscle crosses."""
        path = compute_path(self.model.paths[muscle.name], self.tree, self._joint_state, self.motions)
        jacobian_m = reduce_jacobian(self.model, self._joint_state.positions, path.length_jacobian_m)
        return {coordinate: -self.broadcast(derivative_m) for coordinate, derivative_m in jacobian_m.items()}

    def compute_inverse_dynamics(
        self, accelerations: Mapping[str, Scalar], loads: Mapping[str, GroundReaction]
    ) -> dict[str, np.ndarray]:
        """Return the net moment (N m) or force (N) on each free coordinate. `loads` is keyed by body."""
        links, gravity = self.tree.links, Vector(self.model.gravity_m_per_s2)
        link_accelerations, net_forces = {GROUND: ZERO_6}, {GROUND: ZERO_6}
        for name, link in links.items():
            motion, acceleration = self.motions[name], link_accelerations[link.parent]
            for step in motion.from_parent:
                acceleration = step.motion_to_local(acceleration)
            for coordinate, column in motion.motion_subspace.items():
                acceleration += column * accelerations[coordinate]
            link_accelerations[name] = acceleration
            acceleration += motion.bias - make_spatial_vector(ZERO, motion.in_world.direction_to_local(gravity))
            net_forces[name] = link.inertia @ acceleration + cross_force(
                motion.velocity, link.inertia @ motion.velocity
            )
        for body, load in loads.items():
            name = self.tree.body_offsets[body][0]
            in_world = make_point_force(Vector(load.point_m.T), Vector(load.force_n.T)) + make_spatial_vector(
                load.torque_nm.T, ZERO
            )
            net_forces[name] -= self.motions[name].in_world.inverse().force_to_parent(in_world)
        moments: dict[str, Scalar] = {}
        for name, link in reversed(links.items()):
            force = net_forces[name]
            moments |= {
                coordinate: column.dot(force) for coordinate, column in self.motions[name].motion_subspace.items()
            }
            for step in reversed(self.motions[name].from_parent):
                force = step.force_to_parent(force)
            net_forces[link.parent] += force
        return {coordinate: self.broadcast(moments[coordinate]) for coordinate in self.model.free_coordinates}


def resolve_ground_reaction(wrench: np.ndarray, unloaded_m: np.ndarray) -> GroundReaction:
    """Convert the torque about the world origin and the force, shape (poses, 6). `unloaded_m` is the point in swing."""
    torque_nm, force_n = wrench[:, :3], wrench[:, 3:]
    is_loaded = force_n[:, 1:2] > _MIN_VERTICAL_FORCE_N
    center_m = np.cross((0.0, 1.0, 0.0), torque_nm) / np.maximum(force_n[:, 1:2], _MIN_VERTICAL_FORCE_N)
    point_m = np.where(is_loaded, center_m, unloaded_m * (1, 0, 1))
    return GroundReaction(force_n, point_m, torque_nm - np.cross(point_m, force_n))

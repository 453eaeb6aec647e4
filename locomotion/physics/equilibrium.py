"""Turn poses into valid initial states."""

import numpy as np

from locomotion.physics.actuators import compute_muscle_output
from locomotion.physics.kinematics import compute_forward_kinematics
from locomotion.physics.muscles import compute_elastic_fiber, compute_isometric_imbalance
from locomotion.physics.paths import compute_path
from locomotion.physics.spatial import Vector
from locomotion.physics.system import MultibodySystem

_BISECTION_ITERATIONS = 24


def equilibrate_fibers(system: MultibodySystem, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the raw fiber lengths at which each muscle is in equilibrium. Arrays have shape (num_envs,)."""
    joint_state, inputs, lengths = system.compute_joint_state(state), _make_unexcited_inputs(system, state), {}
    motions = compute_forward_kinematics(system.tree, joint_state)
    for muscle in (muscle for muscle in system.model.muscles if muscle.muscle_model and not muscle.rigid_tendon):
        output = compute_muscle_output(
            muscle,
            compute_path(system.model.paths[muscle.name], system.tree, joint_state, motions),
            joint_state,
            inputs,
            0.0,
        )
        low, high = np.array(0.0), np.array(3 * muscle.optimal_fiber_m)
        for _ in range(_BISECTION_ITERATIONS):
            middle = (low + high) / 2
            is_lengthening = compute_isometric_imbalance(muscle, output.activation, middle, output.path.length_m) > 0
            low, high = np.where(is_lengthening, middle, low), np.where(is_lengthening, high, middle)
        lengths[f"{muscle.name}.raw_fiber_length"] = compute_elastic_fiber(
            muscle, output.activation, high, 0.0
        ).length_m
    return lengths


def compute_foot_height_m(system: MultibodySystem, state: dict[str, np.ndarray]) -> np.ndarray:
    """Return the height of the lowest point of any contact sphere above the floor, in meters."""
    motions, heights = compute_forward_kinematics(system.tree, system.compute_joint_state(state)), []
    for contact in system.model.contacts:
        for sphere in contact.spheres:
            link, offset = system.tree.body_offsets[sphere.body]
            center = motions[link].in_world.compose(offset).point_to_parent(Vector(sphere.center_m))
            heights.append(Vector(contact.floor.normal).dot(center - Vector(contact.floor.origin_m)) - sphere.radius_m)
    return np.min(heights, axis=0)


def _make_unexcited_inputs(system: MultibodySystem, state: dict[str, np.ndarray]) -> dict[str, np.ndarray | float]:
    return {
        **system.model.parameter_defaults,
        **{f"{actuator.name}.excitation": 0.0 for actuator in system.model.actuators},
        **state,
    }

"""Featherstone's articulated-body algorithm: accelerations from forces, in one pass each way over the tree."""

from collections.abc import Mapping

from locomotion.compiler.graph import Scalar
from locomotion.model.description import GROUND
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import LinkMotion
from locomotion.physics.spatial import ZERO_6, Matrix, Vector, outer

type Accelerations = tuple[dict[str, Scalar], dict[str, Vector]]


def compute_forward_dynamics(
    tree: KinematicTree,
    motions: dict[str, LinkMotion],
    inertias: Mapping[str, Matrix],
    forces: Mapping[str, Vector],
    joint_inertias: Mapping[str, Scalar],
    joint_forces: Mapping[str, Scalar],
) -> Accelerations:
    """Return the coordinate accelerations, and the link accelerations without bias. `forces` are net of the bias."""
    inertias, forces = dict(inertias), dict(forces)
    unconstrained_acceleration: dict[str, Scalar] = {}  # if the parent link did not accelerate
    coupling: dict[str, Vector] = {}
    for name, link in reversed(tree.links.items()):
        inertia, force = inertias[name], forces[name]
        for coordinate, column in reversed(motions[name].motion_subspace.items()):
            momentum = inertia @ column
            inverse_inertia = 1 / (column.dot(momentum) + joint_inertias[coordinate])
            coupling[coordinate] = momentum * inverse_inertia
            unconstrained_acceleration[coordinate] = (joint_forces[coordinate] + column.dot(force)) * inverse_inertia
            inertia += outer(-momentum, coupling[coordinate]).symmetrize_from_upper()
            force -= momentum * unconstrained_acceleration[coordinate]
        if link.parent != GROUND:
            for step in reversed(motions[name].from_parent):
                inertia, force = step.inertia_to_parent(inertia), step.force_to_parent(force)
            inertias[link.parent] += inertia
            forces[link.parent] += force

    accelerations, link_accelerations = {}, {GROUND: ZERO_6}
    for name, link in tree.links.items():
        acceleration = link_accelerations[link.parent]
        for step in motions[name].from_parent:
            acceleration = step.motion_to_local(acceleration)
        for coordinate, column in motions[name].motion_subspace.items():
            accelerations[coordinate] = unconstrained_acceleration[coordinate] - coupling[coordinate].dot(acceleration)
            acceleration += column * accelerations[coordinate]
        link_accelerations[name] = acceleration
    return accelerations, link_accelerations

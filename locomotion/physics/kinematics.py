"""Forward kinematics: the pose, velocity and bias acceleration of each link."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from locomotion.compiler.graph import Scalar
from locomotion.model.description import GROUND, Joint, TransformAxis
from locomotion.physics.ball_joint import BallJoint
from locomotion.physics.curves import evaluate
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.spatial import (
    IDENTITY,
    ZERO,
    ZERO_6,
    Matrix,
    Transform,
    Vector,
    cross_motion,
    make_rotation,
    make_spatial_vector,
)


@dataclass(frozen=True)
class JointState:
    """The positions of all coordinates, and the speeds of the free ones.

    The speeds of the coordinates of `ball` are the components of its angular velocity.
    """

    positions: Mapping[str, Scalar]
    speeds: Mapping[str, Scalar]
    ball: BallJoint | None = None
    ball_rotation: Matrix = IDENTITY


@dataclass
class LinkMotion:
    """Spatial vectors are in the link's own frame."""

    in_world: Transform = field(default_factory=Transform)
    velocity: Vector = ZERO_6
    bias: Vector = ZERO_6
    """The acceleration that the link has when no coordinate accelerates."""
    from_parent: list[Transform] = field(default_factory=list)
    """A chain of simple transforms, which are cheaper to apply than their product."""
    motion_subspace: dict[str, Vector] = field(default_factory=dict)
    """The link's velocity for a unit speed of each of its joint's coordinates."""

    def apply_transform(self, transform: Transform) -> None:
        """Express every quantity in a frame that `transform` gives in the current one."""
        self.from_parent.append(transform)
        self.in_world = self.in_world.compose(transform)
        self.velocity, self.bias = transform.motion_to_local(self.velocity), transform.motion_to_local(self.bias)
        self.motion_subspace = {
            name: transform.motion_to_local(column) for name, column in self.motion_subspace.items()
        }

    def add_joint_motion(self, coordinate: str, column: Vector, speed: Scalar) -> None:
        self.motion_subspace[coordinate] = self.motion_subspace.get(coordinate, ZERO_6) + column
        self.bias += cross_motion(self.velocity, column * speed)
        self.velocity += column * speed


def compute_forward_kinematics(tree: KinematicTree, joint_state: JointState) -> dict[str, LinkMotion]:
    motions = {GROUND: LinkMotion()}
    for name, link in tree.links.items():
        joint, parent = link.joint, motions[link.parent]
        motion = motions[name] = LinkMotion(parent.in_world, parent.velocity, parent.bias)
        motion.apply_transform(tree.body_offsets[joint.parent][1].compose(Transform.from_pose(joint.in_parent)))
        for translation in () if joint.is_reversed else joint.translations:
            _apply_axis(motion, translation, joint_state, is_rotation=False)
        if joint.is_reversed:
            for transform_axis, is_rotation in joint.transform_axes:
                _apply_axis(motion, transform_axis, joint_state, is_rotation=is_rotation)
        elif joint_state.ball and joint is tree.model.root_joints[-1]:
            motion.apply_transform(Transform(joint_state.ball_rotation))
            _add_angular_velocity(motion, joint_state.ball.coordinates, joint_state)
        elif joint.uses_angular_velocity and not joint.coordinates[0].locked:
            names = [coordinate.name for coordinate in joint.coordinates[:3]]
            _add_angular_velocity(motion, names, joint_state)
            for axis, coordinate in zip(IDENTITY.rows, names, strict=True):
                motion.apply_transform(Transform(make_rotation(axis, joint_state.positions[coordinate])))
        else:
            for rotation in joint.rotations:
                _apply_axis(motion, rotation, joint_state, is_rotation=True)
            if not joint.has_ordered_rotations:
                motion.bias += make_spatial_vector(_compute_simbody_bias(joint, joint_state), ZERO)
        motion.apply_transform(Transform.from_pose(joint.in_child).inverse())
    return motions


def list_route_transforms(tree: KinematicTree, motions: dict[str, LinkMotion], start: str, end: str) -> list[Transform]:
    """Return a chain of frames from the link `start` to `end`. Unlike the world's, it keeps float32's precision."""
    up, down = tree.find_route(start, end)
    transforms = [step.inverse() for link in up for step in reversed(motions[link].from_parent)]
    return transforms + [step for link in down for step in motions[link].from_parent]


def compute_relative_transform(tree: KinematicTree, motions: dict[str, LinkMotion], link: str, base: str) -> Transform:
    """Return the frame of `link` in that of `base`."""
    return functools.reduce(Transform.compose, list_route_transforms(tree, motions, base, link), Transform())


def _apply_axis(
    motion: LinkMotion, transform_axis: TransformAxis, joint_state: JointState, *, is_rotation: bool
) -> None:
    axis, coordinate = Vector(transform_axis.axis), transform_axis.function.coordinate
    value, derivative, second_derivative = evaluate(
        transform_axis.function, joint_state.positions[coordinate] if coordinate else 0.0
    )
    motion.apply_transform(Transform(make_rotation(axis, value)) if is_rotation else Transform(origin=axis * value))
    if coordinate and coordinate in joint_state.speeds:
        direction, speed = (
            make_spatial_vector(axis, ZERO) if is_rotation else make_spatial_vector(ZERO, axis),
            joint_state.speeds[coordinate],
        )
        motion.add_joint_motion(coordinate, direction * derivative, speed)
        motion.bias += direction * (second_derivative * speed * speed)


def _add_angular_velocity(motion: LinkMotion, coordinates: Sequence[str], joint_state: JointState) -> None:
    """Add three coordinates whose speeds are an angular velocity in the current frame."""
    angular_velocity = make_spatial_vector((joint_state.speeds[name] for name in coordinates), ZERO)
    motion.motion_subspace |= {
        name: make_spatial_vector(axis, ZERO) for name, axis in zip(coordinates, IDENTITY.rows, strict=True)
    }
    motion.bias += cross_motion(motion.velocity, angular_velocity)
    motion.velocity += angular_velocity


def _compute_simbody_bias(joint: Joint, joint_state: JointState) -> Vector:
    """Return what Simbody adds to the true angular acceleration of a custom joint with unordered rotations.

    It assumes that the second axis rotates with the first coordinate, and the third with all but the third,
    whichever axes those coordinates drive.
    """
    angular_velocities: list[Vector] = []
    for rotation in joint.rotations:
        name, axis = rotation.function.coordinate or "", Vector(rotation.axis)
        angle, derivative, _ = evaluate(rotation.function, joint_state.positions.get(name, 0.0))
        inverse_rotation = make_rotation(axis, angle).transposed()
        angular_velocities = [
            *(inverse_rotation @ angular_velocity for angular_velocity in angular_velocities),
            axis * (derivative * joint_state.speeds.get(name, 0.0)),
        ]
    names = [coordinate.name for coordinate in joint.coordinates]
    bias = ZERO
    for index, assumed in ((1, set(names[:1])), (2, set(names) - set(names[2:3]))):
        for other, rotation in enumerate(joint.rotations):
            bias += angular_velocities[other].cross(angular_velocities[index]) * float(
                (rotation.function.coordinate in assumed) - (other < index)
            )
    return bias

"""Spatial forces that act directly on bodies, and the motion between two frames that such a force connects."""

from collections.abc import Mapping
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.model.description import BodyLoad, Pose
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import LinkMotion, compute_relative_transform
from locomotion.physics.spatial import ZERO, Transform, Vector, make_point_force, make_spatial_vector

type BodyForces = list[tuple[str, Vector]]
"""Bodies, each with a spatial force in the frame of its link."""


@dataclass(frozen=True)
class FramePair:
    """Two body-fixed frames. Spatial vectors are in the first."""

    links: tuple[str, str]
    link_poses: tuple[Transform, Transform]
    pose: Transform
    """That of the second frame."""

    @staticmethod
    def locate(
        bodies: tuple[str, str], frames: tuple[Pose, Pose], tree: KinematicTree, motions: dict[str, LinkMotion]
    ) -> "FramePair":
        (first_link, first), (second_link, second) = (
            (tree.body_offsets[body][0], tree.body_offsets[body][1].compose(Transform.from_pose(frame)))
            for body, frame in zip(bodies, frames, strict=True)
        )
        second_link_pose = first.inverse().compose(compute_relative_transform(tree, motions, second_link, first_link))
        return FramePair(
            (first_link, second_link), (first.inverse(), second_link_pose), second_link_pose.compose(second)
        )

    def convert_motions(self, link_motions: Mapping[str, Vector]) -> list[Vector]:
        """Return the velocity or the acceleration of each of the two links, given in its own frame."""
        pairs = zip(self.links, self.link_poses, strict=True)
        return [pose.inverse().motion_to_local(link_motions[link]) for link, pose in pairs]

    def apply_force(self, on_second: Vector) -> list[Vector]:
        """Return the reaction on the first link and the force on the second, each in its own frame."""
        first, second = (pose.inverse() for pose in self.link_poses)
        return [first.force_to_parent(-on_second), second.force_to_parent(on_second)]


def add_body_forces(tree: KinematicTree, link_forces: Mapping[str, Vector], forces: BodyForces) -> dict[str, Vector]:
    totals = dict(link_forces)
    for body, force in forces:
        if (link := tree.body_offsets[body][0]) in totals:  # the ground is not a link
            totals[link] += force
    return totals


def compute_body_load(
    load: BodyLoad, magnitude: Scalar, tree: KinematicTree, motions: dict[str, LinkMotion]
) -> BodyForces:
    def locate_in_link(frame: str, body: str) -> Transform:
        link, offset = tree.body_offsets[frame]
        return compute_relative_transform(tree, motions, link, tree.body_offsets[body][0]).compose(offset)

    def compute_vector(body: str) -> Vector:
        return locate_in_link(load.direction_frame, body).rotation @ Vector(load.direction) * magnitude

    if load.point_m:
        point_m = locate_in_link(load.point_frame, load.body).point_to_parent(Vector(load.point_m))
        return [(load.body, make_point_force(point_m, compute_vector(load.body)))]
    signs = ((load.body, 1.0), (load.reaction_body, -1.0))
    return [(body, make_spatial_vector(compute_vector(body) * sign, ZERO)) for body, sign in signs]

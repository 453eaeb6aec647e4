"""The tree of rigid links: bodies that are welded or locked together count as one."""

from collections.abc import Mapping
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.model.description import GROUND, Body, Joint, Model, TransformAxis
from locomotion.physics.curves import evaluate
from locomotion.physics.spatial import (
    ZERO,
    ZERO_6,
    Matrix,
    Transform,
    Vector,
    compute_point_inertia,
    make_rotation,
    make_spatial_vector,
)


@dataclass
class Link:
    """A rigid link. It has the name and the frame of its joint's child body."""

    joint: Joint
    parent: str
    inertia: Matrix
    """The spatial inertia, with the default masses."""


class KinematicTree:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.links: dict[str, Link] = {}
        """Parents come before their children."""
        self.body_offsets: dict[str, tuple[str, Transform]] = {GROUND: (GROUND, Transform())}
        """For each body, its link and its transform in that link."""
        self._add_children(GROUND)
        self._body_inertias = {
            b.name: self.body_offsets[b.name][1].inertia_to_parent(_compute_body_inertia(b)) for b in model.bodies
        }
        for body, inertia in self._body_inertias.items():
            if (link := self.body_offsets[body][0]) != GROUND:
                self.links[link].inertia += inertia

    def compute_inertias(self, mass_scales: Mapping[str, Scalar]) -> dict[str, Matrix]:
        """Return each link's spatial inertia, with the masses of some bodies scaled."""
        inertias = {name: link.inertia for name, link in self.links.items()}
        for body, scale in mass_scales.items():
            if (link := self.body_offsets[body][0]) != GROUND:
                inertias[link] += self._body_inertias[body] * (scale - 1)
        return inertias

    def get_ancestors(self, link: str) -> list[str]:
        """Return the link and its ancestors, without the ground."""
        return [] if link == GROUND else [link, *self.get_ancestors(self.links[link].parent)]

    def find_route(self, start: str, end: str) -> tuple[list[str], list[str]]:
        """Return the links from `start` up to the common ancestor, and those from there down to `end`, without it."""
        start_ancestors, end_ancestors = self.get_ancestors(start), self.get_ancestors(end)
        up = [link for link in start_ancestors if link not in end_ancestors]
        return up, [link for link in reversed(end_ancestors) if link not in start_ancestors]

    def _add_children(self, body: str) -> None:
        link, offset = self.body_offsets[body]
        for joint in self.model.parent_joints.values():
            if joint.parent != body:
                continue
            if all(coordinate.locked for coordinate in joint.coordinates):
                self.body_offsets[joint.child] = (link, offset.compose(self._compute_fixed_transform(joint)))
            else:
                self.links[joint.child] = Link(joint, link, Matrix([ZERO_6] * 6))
                self.body_offsets[joint.child] = (joint.child, Transform())
            self._add_children(joint.child)

    def _compute_fixed_transform(self, joint: Joint) -> Transform:
        def evaluate_default(transform_axis: TransformAxis) -> float:
            name = transform_axis.function.coordinate
            return evaluate(transform_axis.function, self.model.coordinates[name].default if name else 0.0)[0]

        transform = Transform.from_pose(joint.in_parent)
        for transform_axis, is_rotation in joint.transform_axes:
            axis, value = Vector(transform_axis.axis), evaluate_default(transform_axis)
            step = Transform(make_rotation(axis, value)) if is_rotation else Transform(origin=axis * value)
            transform = transform.compose(step)
        return transform.compose(Transform.from_pose(joint.in_child).inverse())


def _compute_body_inertia(body: Body) -> Matrix:
    central_inertia = Matrix([*(make_spatial_vector(row, ZERO) for row in body.inertia_kg_m2), *[ZERO_6] * 3])
    return central_inertia + compute_point_inertia(Vector(body.center_m), body.mass_kg)

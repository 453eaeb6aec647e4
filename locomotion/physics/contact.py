"""Hunt-Crossley contact of the feet's spheres with the floor and with obstacles, as Simbody has it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import clip, exp, logical_not, maximum, sqrt, where
from locomotion.model.description import Contact, Material, Smoothing, Sphere
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import LinkMotion
from locomotion.physics.spatial import (
    Matrix,
    Vector,
    compute_point_inertia,
    compute_point_motion,
    make_point_force,
    outer,
)


@dataclass(frozen=True)
class ContactPoint:
    """One sphere's contact, in the frame of its link. The force is zero without penetration."""

    link: str
    point: Vector
    normal: Vector
    force: Vector
    normal_damping: Scalar
    """In N s/m, as is `friction_damping`. Both are stiff, so the integrator treats them implicitly."""
    friction_damping: Scalar

    def compute_damping_inertia(self, time_s: Scalar) -> Matrix:
        """Return the spatial inertia that is equivalent to the damping over `time_s`."""
        unit_normal_force = make_point_force(self.point, self.normal)
        extra = unit_normal_force * ((self.normal_damping - self.friction_damping) * time_s)
        return (
            compute_point_inertia(self.point, self.friction_damping * time_s)
            + outer(extra, unit_normal_force).symmetrize_from_upper()
        )


@dataclass(frozen=True)
class _Penetration:
    link: str
    point: Vector
    normal: Vector
    velocity: Vector
    elastic_n: Scalar
    dissipation_factor: Scalar
    """The factor by which the approach speed scales the elastic force."""


def compute_ground_contacts(
    contact: Contact, tree: KinematicTree, motions: dict[str, LinkMotion]
) -> list[ContactPoint]:
    """Return one contact point for each of the contact's spheres."""
    floor_normal, floor_origin = Vector(contact.floor.normal), Vector(contact.floor.origin_m)
    penetrations, centers = [], []
    for sphere, material in zip(contact.spheres, contact.materials, strict=True):
        link, center = _locate_center(sphere, tree)
        frame = motions[link].in_world
        centers.append(frame.point_to_parent(center))
        depth_m = sphere.radius_m - floor_normal.dot(centers[-1] - floor_origin)
        normal = frame.direction_to_local(floor_normal)
        penetrations.append(
            _compute_penetration(sphere, tree, motions, normal, depth_m, sphere.radius_m, material, contact.smoothing)
        )
    if contact.smoothing:
        return [
            _make_contact_point(penetration, True, contact.materials[0], contact.smoothing.epsilon)
            for penetration in penetrations
        ]

    # Simbody stops at the first penetrating sphere that separates too fast to apply a force, and skips the rest.
    sweep_keys = _compute_sweep_keys(contact, centers)
    separating = [(penetration.elastic_n > 0) & (penetration.dissipation_factor <= 0) for penetration in penetrations]
    contact_points = []
    for index, penetration in enumerate(penetrations):
        skipped = penetration.dissipation_factor <= 0
        for other in range(len(penetrations)):
            if other != index:
                earlier = (
                    sweep_keys[other] <= sweep_keys[index] if other < index else sweep_keys[other] < sweep_keys[index]
                )
                skipped = skipped | (separating[other] & earlier)
        contact_points.append(_make_contact_point(penetration, logical_not(skipped), contact.materials[index]))
    return contact_points


def compute_obstacle_contacts(
    tree: KinematicTree, motions: dict[str, LinkMotion], inputs: Mapping[str, Scalar]
) -> Iterator[ContactPoint]:
    obstacles = tree.model.obstacles
    if obstacles is None:
        return
    for sphere in (sphere for contact in tree.model.contacts for sphere in contact.spheres):
        link, center = _locate_center(sphere, tree)
        frame, radius_sum_m = motions[link].in_world, sphere.radius_m + obstacles.radius_m
        for x, y in obstacles.field_names:
            separation = frame.point_to_parent(center) - Vector((inputs[x], inputs[y], 0.0))
            distance_m = sqrt(separation.dot(separation))
            normal = frame.direction_to_local(separation * (1 / maximum(distance_m, 1e-9)))
            radius_m = sphere.radius_m * obstacles.radius_m / radius_sum_m
            penetration = _compute_penetration(
                sphere, tree, motions, normal, radius_sum_m - distance_m, radius_m, obstacles.material
            )
            yield _make_contact_point(penetration, penetration.dissipation_factor > 0, obstacles.material)


def _locate_center(sphere: Sphere, tree: KinematicTree) -> tuple[str, Vector]:
    link, offset = tree.body_offsets[sphere.body]
    return link, offset.point_to_parent(Vector(sphere.center_m))


def _compute_penetration(
    sphere: Sphere,
    tree: KinematicTree,
    motions: dict[str, LinkMotion],
    normal: Vector,
    depth_m: Scalar,
    curvature_radius_m: float,
    material: Material,
    smoothing: Smoothing | None = None,
) -> _Penetration:
    link, center = _locate_center(sphere, tree)
    depth_m = depth_m if smoothing else maximum(depth_m, 0.0)
    point = center - normal * (sphere.radius_m - depth_m * material.sphere_deformation)
    velocity = compute_point_motion(point, motions[link].velocity)
    penetration_m = sqrt(depth_m * depth_m + smoothing.epsilon) if smoothing else depth_m
    elastic_n = compute_hertz_coefficient(material, curvature_radius_m) * penetration_m * sqrt(penetration_m)
    dissipation_factor = 1 - 1.5 * material.dissipation_s_per_m * velocity.dot(normal)
    if smoothing:
        release_m_per_s = 2 / (3 * max(material.dissipation_s_per_m, 1e-9)) - velocity.dot(normal)
        elastic_n = (
            elastic_n * _smooth_step(smoothing.per_m * depth_m) * _smooth_step(smoothing.s_per_m * release_m_per_s)
        )
    return _Penetration(link, point, normal, velocity, elastic_n, dissipation_factor)


def compute_hertz_coefficient(material: Material, curvature_radius_m: float) -> float:
    """Return k in `force = k * penetration**1.5`, in SI units."""
    stiffness = material.stiffness_pa ** (2 / 3) / 2  # two surfaces of the same material share the deformation
    return 4 / 3 * stiffness**1.5 * curvature_radius_m**0.5


def _smooth_step(x: Scalar) -> Scalar:
    """Return (1 + tanh x) / 2, with x clipped to avoid slow subnormal numbers in float32."""
    return 1 / (1 + exp(-2 * clip(x, -15.0, 15.0)))


def _make_contact_point(
    penetration: _Penetration, is_active: Scalar, material: Material, epsilon: float = 0.0
) -> ContactPoint:
    elastic_n = where(is_active, penetration.elastic_n, 0.0)
    normal_force_n = elastic_n * penetration.dissipation_factor
    slip = penetration.velocity - penetration.normal * penetration.velocity.dot(penetration.normal)
    slip_squared, transition = slip.dot(slip) + epsilon, material.transition_speed_m_per_s
    stribeck = 2 * (material.static_friction - material.dynamic_friction) / (1 + slip_squared / transition**2)
    per_slip = (material.dynamic_friction + stribeck) / maximum(sqrt(slip_squared), transition)
    friction_damping = normal_force_n * (per_slip + material.viscous_friction_s_per_m)
    force = penetration.normal * normal_force_n - slip * friction_damping
    normal_damping = 1.5 * material.dissipation_s_per_m * elastic_n
    return ContactPoint(
        penetration.link, penetration.point, penetration.normal, force, normal_damping, friction_damping
    )


def _compute_sweep_keys(contact: Contact, centers: list[Vector]) -> list[Scalar]:
    """Return Simbody's sort keys: each sphere's lower bound on the axis of the largest spread."""
    shapes = [Vector(contact.floor.origin_m), *centers]
    spreads = []
    for axis in range(3):
        mean = sum(center[axis] for center in shapes) / len(shapes)
        spreads.append(sum(abs(center[axis] - mean) for center in shapes))
    is_x_widest, is_z_widest = spreads[0] > spreads[1], spreads[2] > maximum(spreads[0], spreads[1])
    return [
        where(is_z_widest, center[2], where(is_x_widest, center[0], center[1])) - sphere.radius_m
        for sphere, center in zip(contact.spheres, centers, strict=True)
    ]

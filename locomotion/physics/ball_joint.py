"""Three-axis rotations. Within a step, the root's is integrated as a quaternion and an angular velocity.

The derivatives of OpenSim's three angles are unbounded as the middle one nears 90 degrees, which a sideways fall
can reach. Integrating the angles diverges there, but converting to them afterward does not.
"""

import math
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.compiler.maths import atan2, maximum, rint, sin_cos, where
from locomotion.model.description import FunctionPath, GeometryPath, Model
from locomotion.physics.spatial import IDENTITY, ZERO, Matrix, Vector, make_rotation


@dataclass(frozen=True)
class BallJoint:
    """Three rotations about perpendicular axes, each driven by its own free coordinate."""

    coordinates: tuple[str, ...]
    axes: tuple[Vector, ...]

    def compute_quaternion(self, angles_rad: Vector) -> Vector:
        result = Vector((1.0, 0.0, 0.0, 0.0))
        for axis, angle in zip(self.axes, angles_rad, strict=True):
            sin, cos = sin_cos(angle / 2)
            result = _multiply_quaternions(result, Vector((cos, *(axis * sin))))
        return result

    def compute_rotation(self, angles_rad: Vector) -> Matrix:
        return convert_quaternion(self.compute_quaternion(angles_rad))

    def compute_angles(self, rotation: Matrix, previous_rad: Vector) -> Vector:
        """Return the angles of a rotation, on the branch that is continuous with `previous_rad`."""
        branch = where(sin_cos(previous_rad[1])[1] < 0, -1.0, 1.0)
        angles = compute_euler_angles(rotation, self.axes, branch)
        return angles - Vector(rint(change / math.tau) * math.tau for change in angles - previous_rad)

    def integrate_angles(self, angles_rad: Vector, angular_velocity: Vector, time_s: Scalar) -> Vector:
        """Return the angles after `time_s` at an angular velocity that is given in the parent frame."""
        increment = Vector((1.0, *(angular_velocity * (time_s / 2))))
        return self.compute_angles(
            convert_quaternion(_multiply_quaternions(increment, self.compute_quaternion(angles_rad))), angles_rad
        )

    def compute_angular_velocity(self, angles_rad: Vector, rates: Vector) -> Vector:
        """Return the angular velocity in the rotated frame."""
        return Matrix(self._compute_axes(angles_rad)).transposed() @ rates

    def compute_rates(self, angles_rad: Vector, angular_velocity: Vector) -> Vector:
        first, second, third = self._compute_axes(angles_rad)
        determinant = first.dot(second.cross(third))
        determinant = where(determinant < 0, -1.0, 1.0) * maximum(abs(determinant), 1e-9)
        first_rate = angular_velocity.dot(second.cross(third)) / determinant
        return Vector((first_rate, angular_velocity.dot(second), (angular_velocity - first * first_rate).dot(third)))

    def compute_angle_accelerations(self, angles_rad: Vector, rates: Vector, angular_acceleration: Vector) -> Vector:
        velocity, bias = ZERO, ZERO
        for column, rate in zip(self._compute_axes(angles_rad), rates, strict=True):
            bias, velocity = bias + velocity.cross(column * rate), velocity + column * rate
        return self.compute_rates(angles_rad, angular_acceleration - bias)

    def _compute_axes(self, angles_rad: Vector) -> list[Vector]:
        """Return the three axes in the rotated frame."""
        columns: list[Vector] = []
        for axis, angle in zip(self.axes, angles_rad, strict=True):
            columns = [*(make_rotation(axis, angle).transposed() @ column for column in columns), axis]
        return columns


def find_ball_joints(model: Model) -> list[BallJoint]:
    """Return the rotations of each unlocked `FreeJoint` or `BallJoint`."""
    joints = [joint for joint in model.joints if joint.uses_angular_velocity and not joint.coordinates[0].locked]
    return [
        BallJoint(tuple(coordinate.name for coordinate in joint.coordinates[:3]), IDENTITY.rows) for joint in joints
    ]


def find_root_ball_joint(model: Model) -> BallJoint | None:
    """Return the root's rotations, if they are three free ones whose angles nothing else depends on."""
    root = model.root_joints[-1]
    rotations = (
        root.rotations if root.has_ordered_rotations and not root.uses_angular_velocity and not root.is_reversed else ()
    )
    names = tuple(rotation.function.coordinate or "" for rotation in rotations if rotation.function.is_identity)
    curves = [translation.function for translation in root.translations]
    points = [point for path in model.paths.values() if isinstance(path, GeometryPath) for point in path.points]
    curves += [curve for point in points for curve in point.location_m]
    used = {curve.coordinate for curve in curves} | {point.condition[0] for point in points if point.condition}
    used |= {getattr(force, "coordinate", None) for force in model.forces}
    used |= {name for path in model.paths.values() if isinstance(path, FunctionPath) for name in path.coordinates}
    if len(set(names) & set(model.free_coordinates) - used) != 3:
        return None
    first, second, third = axes = tuple(Vector(rotation.axis) for rotation in rotations)
    return BallJoint(names, axes) if abs(abs(first.dot(second.cross(third))) - 1) < 1e-12 else None


def compute_euler_angles(rotation: Matrix, axes: tuple[Vector, ...] = IDENTITY.rows, branch: Scalar = 1.0) -> Vector:
    """Body-fixed angles about perpendicular axes; `branch` is the sign of the middle angle's cosine.

    The last two come from what the first leaves, so the three give the rotation even in gimbal lock.
    """
    a, b, c = axes
    handedness = a.dot(b.cross(c))
    last_axis = rotation @ c
    first = atan2(-handedness * branch * b.dot(last_axis), branch * c.dot(last_axis))
    remainder = make_rotation(a, first).transposed().multiply(rotation)
    second = atan2(handedness * a.dot(remainder @ c), c.dot(remainder @ c))
    return Vector((first, second, atan2(handedness * b.dot(remainder @ a), b.dot(remainder @ b))))


def convert_quaternion(quaternion: Vector) -> Matrix:
    """Return the rotation matrix of a quaternion, which need not have unit norm."""
    w, x, y, z = quaternion
    _, x2, y2, z2 = quaternion * (2 / quaternion.dot(quaternion))
    return Matrix(
        [
            (1 - y * y2 - z * z2, x * y2 - w * z2, x * z2 + w * y2),
            (x * y2 + w * z2, 1 - x * x2 - z * z2, y * z2 - w * x2),
            (x * z2 - w * y2, y * z2 + w * x2, 1 - x * x2 - y * y2),
        ]
    )


def integrate_quaternion(quaternion: Vector, angular_velocity: Vector, time_s: Scalar) -> Vector:
    """Integrate to second order. The norm's drift within one step is negligible."""
    return _multiply_quaternions(quaternion, Vector((1.0, *(angular_velocity * (time_s / 2)))))


def _multiply_quaternions(p: Vector, q: Vector) -> Vector:
    u, v = Vector(p.entries[1:]), Vector(q.entries[1:])
    return Vector((p[0] * q[0] - u.dot(v), *(v * p[0] + u * q[0] + u.cross(v))))

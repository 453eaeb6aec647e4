"""OpenSim's `BushingForce`: linear springs and dampers on the angles and the translations between two frames."""

from locomotion.compiler.maths import sin_cos
from locomotion.model.description import Bushing
from locomotion.physics.ball_joint import compute_euler_angles
from locomotion.physics.body_forces import FramePair
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import LinkMotion
from locomotion.physics.spatial import Matrix, Vector, compute_point_motion, make_point_force


def compute_bushing_forces(bushing: Bushing, tree: KinematicTree, motions: dict[str, LinkMotion]) -> list[Vector]:
    """Return the spatial force on each of its two bodies, in the frame of that body's link."""
    pair = FramePair.locate(bushing.bodies, bushing.frames, tree, motions)
    first_velocity, second_velocity = pair.convert_motions({name: x.velocity for name, x in motions.items()})
    relative, velocity = pair.pose, second_velocity - first_velocity

    angles_rad = compute_euler_angles(relative.rotation)
    (sin_x, cos_x), (sin_y, cos_y) = sin_cos(angles_rad[0]), sin_cos(angles_rad[1])
    z_row = Vector((0.0, -sin_x / cos_y, cos_x / cos_y))
    to_angle_rates = Matrix([Vector((1.0, 0.0, 0.0)) - z_row * sin_y, (0.0, cos_x, sin_x), z_row])
    rates = (*to_angle_rates @ velocity.angular, *compute_point_motion(relative.origin, velocity))
    terms = zip(bushing.stiffness, (*angles_rad, *relative.origin), bushing.damping, rates, strict=True)
    loads = Vector(-stiffness * position - damping * rate for stiffness, position, damping, rate in terms)
    torque = to_angle_rates.transposed() @ loads.angular
    on_second = make_point_force(relative.origin, loads.linear) + Vector((*torque, 0.0, 0.0, 0.0))
    return pair.apply_force(on_second)

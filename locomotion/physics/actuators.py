"""The outputs of muscles and motors, averaged over a substep or at an instant."""

from collections.abc import Mapping
from dataclasses import dataclass

from locomotion.compiler.graph import Scalar
from locomotion.model.description import Motor, Muscle
from locomotion.physics.kinematics import JointState
from locomotion.physics.muscles import (
    Fiber,
    clamp_activation,
    compute_activation_rate,
    compute_elastic_fiber,
    compute_rigid_fiber,
)
from locomotion.physics.paths import Path


@dataclass(frozen=True)
class MuscleOutput:
    path: Path
    activation: Scalar
    activation_per_s: Scalar
    fiber: Fiber
    max_force_n: Scalar


@dataclass(frozen=True)
class MotorOutput:
    activation: Scalar
    activation_per_s: Scalar
    force: Scalar


def compute_muscle_output(
    muscle: Muscle, path: Path, joint_state: JointState, inputs: Mapping[str, Scalar], substep_s: Scalar
) -> MuscleOutput:
    muscle_model, name = muscle.muscle_model, muscle.name
    assert muscle_model is not None
    midpoint_activation = excitation = inputs[f"{name}.excitation"]
    rate_per_s: Scalar = 0.0
    if muscle.has_activation_dynamics:
        raw_activation = inputs[f"{name}.raw_activation"]
        midpoint_activation = raw_activation + compute_activation_rate(muscle_model, raw_activation, excitation) * (
            substep_s / 2
        )
        rate_per_s = compute_activation_rate(muscle_model, midpoint_activation, excitation)
    activation = clamp_activation(muscle_model, midpoint_activation)
    # An elastic tendon's force depends on the path's speed only within a substep.
    path_m_per_s = path.compute_speed_m_per_s(joint_state.speeds, include_internal=muscle.rigid_tendon)
    if muscle.rigid_tendon:
        fiber = compute_rigid_fiber(muscle, activation, path.length_m, path_m_per_s)
    else:
        start_m = path.length_m - path_m_per_s * (substep_s / 2)
        fiber = compute_elastic_fiber(
            muscle, activation, inputs[f"{name}.raw_fiber_length"], start_m, path_m_per_s, substep_s
        )
    return MuscleOutput(path, activation, rate_per_s, fiber, muscle.max_force_n * inputs.get(f"{name}.strength", 1.0))


def compute_motor_output(motor: Motor, inputs: Mapping[str, Scalar], substep_s: Scalar) -> MotorOutput:
    activation, rate_per_s = inputs[f"{motor.name}.excitation"], 0.0
    if motor.activation_time_s is not None:  # the trapezoid rule is stable for any time constant
        start = inputs[f"{motor.name}.raw_activation"]
        rate_per_s = (activation - start) / (motor.activation_time_s + substep_s / 2)
        activation = start + rate_per_s * (substep_s / 2)
    return MotorOutput(activation, rate_per_s, activation * motor.max_force)

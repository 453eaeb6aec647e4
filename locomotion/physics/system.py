"""A multibody system with named state fields, and its integrator."""

from collections.abc import Iterable, Mapping

from locomotion.compiler.graph import Node, Scalar
from locomotion.compiler.maths import Variables, fold
from locomotion.errors import InputError
from locomotion.model.description import CLOCK, Model
from locomotion.physics.ball_joint import (
    convert_quaternion,
    find_ball_joints,
    find_root_ball_joint,
    integrate_quaternion,
)
from locomotion.physics.constraints import compute_projection
from locomotion.physics.couplers import apply_couplers
from locomotion.physics.dynamics import Dynamics, compute_dynamics
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import JointState
from locomotion.physics.spatial import Vector

_QUATERNION = ("ball.w", "ball.x", "ball.y", "ball.z")
_PROJECTION_ITERATIONS = 12


class MultibodySystem:
    """The physics of one model. Its inputs are the state, the excitations and the parameters, by field name."""

    def __init__(self, model: Model) -> None:
        if model.unsupported:
            raise InputError(
                f"the fast engine cannot simulate these components of {model.name}: {', '.join(model.unsupported)}"
                + ("" if model.skipped_components else '. Use engine="opensim"')
            )
        self.model, self.tree, self.ball = model, KinematicTree(model), find_root_ball_joint(model)
        self._root_rotation_names = self.ball.coordinates if self.ball else ()
        self._ball_joints = find_ball_joints(model)

    def compute_dynamics(self, inputs: Mapping[str, Scalar]) -> Dynamics:
        return compute_dynamics(self.tree, self.compute_joint_state(inputs), inputs)

    def compute_joint_state(self, inputs: Mapping[str, Scalar]) -> JointState:
        return self._make_joint_state(self._to_variables(inputs))

    def compute_accelerations(self, inputs: Mapping[str, Scalar], dynamics: Dynamics) -> dict[str, Scalar]:
        """Return the accelerations of OpenSim's free coordinates."""
        if self.ball is None:
            return dynamics.accelerations
        angular_acceleration = Vector(dynamics.accelerations[name] for name in self._root_rotation_names)
        angle_accelerations = self.ball.compute_angle_accelerations(
            self._get_root_rotation(inputs, "pos"), self._get_root_rotation(inputs, "vel"), angular_acceleration
        )
        return dynamics.accelerations | dict(zip(self._root_rotation_names, angle_accelerations, strict=True))

    def advance(self, inputs: Mapping[str, Scalar], substeps_s: Iterable[float] | Node) -> dict[str, Scalar]:
        """Return the state after these substeps."""

        start = self._to_variables(inputs)
        # Positions are carried as changes since the step began: float32 would round away much of a small one.
        ball_angle_names = {f"{name}.pos" for ball in self._ball_joints for name in ball.coordinates}
        origins = {
            name: value for name, value in start.items() if name.endswith(".pos") and name not in ball_angle_names
        }

        def add_origins(variables: Variables) -> Variables:
            return variables | {name: origin + variables[name] for name, origin in origins.items()}

        def integrate_substep(variables: Variables, substep_s: Scalar) -> Variables:
            variables = self._integrate_positions(variables, substep_s / 2)
            midpoint = add_origins(variables)
            rates = compute_dynamics(self.tree, self._make_joint_state(midpoint), {**inputs, **midpoint}, substep_s)
            derivatives = {f"{name}.vel": rate for name, rate in rates.accelerations.items()}
            derivatives |= {
                f"{name}.raw_activation": output.activation_per_s for name, output in rates.actuators.items()
            }
            derivatives |= {
                f"{name}.raw_fiber_length": output.fiber.speed_m_per_s for name, output in rates.muscles.items()
            }
            variables |= {
                name: variables[name] + rate * substep_s for name, rate in derivatives.items() if name in start
            }
            return self._integrate_positions(variables, substep_s / 2)

        return self._to_state(
            add_origins(fold(integrate_substep, start | dict.fromkeys(origins, 0.0), substeps_s)), inputs
        )

    def satisfy_constraints(self, inputs: Mapping[str, Scalar]) -> dict[str, Scalar]:
        """Return the fields with the nearest positions and speeds, by mass, that satisfy the constraints."""
        if not self.model.frame_constraints:
            return apply_couplers(self.model, inputs)
        variables = self._to_variables(inputs)
        for _ in range(_PROJECTION_ITERATIONS):
            changes = compute_projection(self.tree, self._make_joint_state(variables), "pos")
            moved = self._integrate_positions(variables | {f"{name}.vel": x for name, x in changes.items()}, 1.0)
            variables = moved | {name: x for name, x in variables.items() if name.endswith(".vel") or CLOCK in name}
        variables = apply_couplers(self.model, variables)
        changes = compute_projection(self.tree, self._make_joint_state(variables), "vel")
        variables |= {f"{name}.vel": variables[f"{name}.vel"] + change for name, change in changes.items()}
        return {**inputs, **self._to_state(variables, inputs)}

    def _to_state(self, variables: Variables, previous: Mapping[str, Scalar]) -> dict[str, Scalar]:
        """Invert `_to_variables`. The root's angles are those nearest to the `previous` ones."""
        state = apply_couplers(self.model, variables)
        if self.ball:
            angles = self.ball.compute_angles(
                self._make_joint_state(state).ball_rotation, self._get_root_rotation(previous, "pos")
            )
            rates = self.ball.compute_rates(angles, self._get_root_rotation(state, "vel"))
            for name, angle, rate in zip(self._root_rotation_names, angles, rates, strict=True):
                state[f"{name}.pos"], state[f"{name}.vel"] = angle, rate
        return {name: state[name] for name in self.model.get_default_state()}

    def _get_root_rotation(self, values: Mapping[str, Scalar], quantity: str) -> Vector:
        return Vector(values[f"{name}.{quantity}"] for name in self._root_rotation_names)

    def _to_variables(self, inputs: Mapping[str, Scalar]) -> Variables:
        """Return the state with the root's angles and rates replaced by a quaternion and an angular velocity."""
        variables = {name: inputs[name] for name in self.model.get_default_state()}
        if self.ball:
            angles = Vector(variables.pop(f"{name}.pos") for name in self._root_rotation_names)
            variables |= zip(_QUATERNION, self.ball.compute_quaternion(angles), strict=True)
            angular_velocity = self.ball.compute_angular_velocity(angles, self._get_root_rotation(inputs, "vel"))
            variables |= {
                f"{name}.vel": speed for name, speed in zip(self._root_rotation_names, angular_velocity, strict=True)
            }
        return variables

    def _make_joint_state(self, variables: Variables) -> JointState:
        variables = apply_couplers(self.model, variables)
        positions = {
            name: variables.get(f"{name}.pos", coordinate.default)
            for name, coordinate in self.model.coordinates.items()
        }
        positions[CLOCK] = variables.get(f"{CLOCK}.pos", 0.0)
        speeds = {name: variables[f"{name}.vel"] for name in self.model.free_coordinates}
        if self.ball is None:
            return JointState(positions, speeds)
        return JointState(
            positions, speeds, self.ball, convert_quaternion(Vector(variables[name] for name in _QUATERNION))
        )

    def _integrate_positions(self, variables: Variables, time_s: Scalar) -> Variables:
        """Advance the positions at constant speeds."""
        advanced = dict(variables)
        if self.model.has_clock:
            advanced[f"{CLOCK}.pos"] = variables[f"{CLOCK}.pos"] + time_s
        for name in self.model.free_coordinates:
            if name not in self._root_rotation_names:
                advanced[f"{name}.pos"] = variables[f"{name}.pos"] + variables[f"{name}.vel"] * time_s
        for ball in self._ball_joints:
            angles, angular_velocity = (
                Vector(variables[f"{name}.{quantity}"] for name in ball.coordinates) for quantity in ("pos", "vel")
            )
            advanced |= zip(
                (f"{name}.pos" for name in ball.coordinates),
                ball.integrate_angles(angles, angular_velocity, time_s),
                strict=True,
            )
        if self.ball:
            quaternion = Vector(variables[name] for name in _QUATERNION)
            advanced |= zip(
                _QUATERNION,
                integrate_quaternion(quaternion, self._get_root_rotation(variables, "vel"), time_s),
                strict=True,
            )
        return advanced

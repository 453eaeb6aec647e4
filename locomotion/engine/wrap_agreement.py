"""Compare wrapped paths with OpenSim's, which only approximates their geometry."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from locomotion.model.components import open_with_elastic_tendons
from locomotion.model.description import GeometryPath, Model
from locomotion.model.opensim_io import serialize_model
from locomotion.physics.couplers import apply_couplers, reduce_jacobian
from locomotion.physics.kinematic_tree import KinematicTree
from locomotion.physics.kinematics import JointState, compute_forward_kinematics
from locomotion.physics.paths import Path, compute_path

type States = Mapping[str, np.ndarray]
_JUMP_PROBE_RAD, _MIN_JUMP_M = 0.005, 5e-4


@dataclass(frozen=True)
class WrapErrors:
    """Each dictionary is by force name, and omits the states at which OpenSim's own length jumps."""

    length_rms_m: dict[str, float]
    moment_arm_rms_m: dict[str, float]
    """That of the coordinate with the largest error."""
    jump_count: int
    """The number of states at which any path's length jumps."""


def list_wrapped_forces(model: Model) -> list[str]:
    return [name for name, path in model.paths.items() if isinstance(path, GeometryPath) and path.wraps]


def without_wraps(model: Model) -> Model:
    """Return the model with straight paths, on which the engines agree exactly."""
    if not (names := list_wrapped_forces(model)):
        return model
    components, rigid_muscles = open_with_elastic_tendons(model.source)
    for name in names:
        for wrap in components["Force"][name].getGeometryPath().getWrapSet():
            wrap.getWrapObject().set_active(False)
    components.restore_rigid_tendons(rigid_muscles)
    forces = (
        replace(force, path=replace(model.paths[force.name], wraps=(), wrap_order=())) if force.name in names else force  # type: ignore[arg-type]
        for force in model.forces
    )
    return replace(model, forces=tuple(forces), source=serialize_model(components.opensim_model))


def compute_length_errors_m(model: Model, states: States) -> dict[str, np.ndarray]:
    """Return each wrapped path's length minus OpenSim's, in each state."""
    paths = _compute_paths(model, states)[0]
    lengths_m = _OpenSimPaths(model).read(states, {name: [] for name in paths}) if paths else {}
    return {name: path.length_m - lengths_m[name][0] for name, path in paths.items()}


def compute_wrap_errors(model: Model, states: States) -> WrapErrors:
    (paths, positions), reference = _compute_paths(model, states), _OpenSimPaths(model)
    jacobians_m = {name: reduce_jacobian(model, positions, path.length_jacobian_m) for name, path in paths.items()}
    expected = reference.read(states, {name: list(jacobian) for name, jacobian in jacobians_m.items()})
    before, after = (
        reference.read({name: values + offset for name, values in states.items()}, {name: [] for name in paths})
        for offset in (-_JUMP_PROBE_RAD, _JUMP_PROBE_RAD)
    )
    jumps, lengths_m, arms_m = [], {}, {}
    for name, path in paths.items():
        jumps.append(abs(before[name][0] + after[name][0] - 2 * expected[name][0]) > _MIN_JUMP_M)
        actual = np.broadcast_arrays(expected[name][0], path.length_m, *(-x for x in jacobians_m[name].values()))[1:]
        errors_m = np.sqrt(((actual - expected[name]) ** 2 * ~jumps[-1]).sum(1) / max((~jumps[-1]).sum(), 1))
        lengths_m[name], arms_m[name] = float(errors_m[0]), float(errors_m[1:].max(initial=0.0))
    return WrapErrors(lengths_m, arms_m, int(np.any(jumps, axis=0).sum()))


def _compute_paths(model: Model, states: States) -> tuple[dict[str, Path], dict[str, np.ndarray]]:
    tree, values = KinematicTree(model), apply_couplers(model, states)
    positions = {name: values.get(f"{name}.pos", coordinate.default) for name, coordinate in model.coordinates.items()}
    joint_state = JointState(positions, dict.fromkeys(model.free_coordinates, 0.0))
    motions = compute_forward_kinematics(tree, joint_state)
    return {x: compute_path(model.paths[x], tree, joint_state, motions) for x in list_wrapped_forces(model)}, positions


class _OpenSimPaths:
    def __init__(self, model: Model) -> None:
        self._model, self._components = model, open_with_elastic_tendons(model.source)[0]
        for coordinate in self._components["Coordinate"].values():
            coordinate.setDefaultClamped(False)
        self._state = self._components.opensim_model.initSystem()

    def read(self, states: States, coordinates: Mapping[str, list[str]]) -> dict[str, np.ndarray]:
        """Return by force name the length, and then the moment arms about its coordinates: shape (values, states)."""
        components, state, values = self._components, self._state, apply_couplers(self._model, states)
        results: dict[str, list[list[float]]] = {name: [] for name in coordinates}
        for positions in np.column_stack([values[f"{name}.pos"] for name in self._model.free_coordinates]).tolist():
            for name, position in zip(self._model.free_coordinates, positions, strict=True):
                components["Coordinate"][name].setValue(state, position, False)
            components.opensim_model.realizePosition(state)
            for name, names in coordinates.items():
                path = components["Force"][name].getGeometryPath()
                length_m = path.getLength(state)
                results[name].append(
                    [length_m, *(path.computeMomentArm(state, components["Coordinate"][x]) for x in names)]
                )
        return {name: np.array(rows).T for name, rows in results.items()}

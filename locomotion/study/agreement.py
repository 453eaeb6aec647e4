"""Metrics of the agreement between the two engines."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from locomotion.compiler.graph import Scalar
from locomotion.engine import Engine, make_engine
from locomotion.mdp.actions import get_action_ranges
from locomotion.model import Model
from locomotion.model.signals import list_model_signals
from locomotion.physics.signals import compute_signals
from locomotion.physics.system import MultibodySystem

_MAX_FALL_STEPS, _FALL_DISTANCE_M = 400, 0.34
_MAX_SPEED_RAD_PER_S = 100.0  # a motor spins a forearm without limits or damping up until any integrator fails
ACTION_REPEAT = 4
States = Mapping[str, np.ndarray]
"""An engine's fields by name, each of shape (num_envs,)."""


def make_engine_with_states(name: str, model: Model, states: States, **options: Any) -> Any:
    engine = make_engine(name, model, len(next(iter(states.values()))), **options)
    for field_name in engine.field_indices.keys() & states.keys():
        engine[field_name][:] = states[field_name]
    return engine


def sample_controls(model: Model, num_envs: int, rng: np.random.Generator) -> np.ndarray:
    """Return shape (actuators, num_envs). In every other environment, each control is at a bound of its range."""
    fractions = rng.random((len(model.actuators), num_envs))
    fractions[:, ::2] = fractions[:, ::2] > 0.6
    low, high = np.reshape(get_action_ranges(model.actuators), (-1, 2)).T[:, :, None]
    return low + fractions * (high - low)


def sample_random_action_states(model: Model, count: int) -> dict[str, np.ndarray]:
    """Return states under random controls: half from the first 0.5 s, and half from the moment of a fall.

    An environment stops earlier if a joint becomes implausibly fast.
    """
    engine, rng = make_engine("fast", model, count), np.random.default_rng(0)
    if forward := model.root_translations.get("x"):
        engine[f"{forward}.vel"][:] = rng.normal(0, 1, count)
    last_steps = np.where(np.arange(count) < count // 2, rng.integers(5, 50, count), _MAX_FALL_STEPS)

    def read_height(signals: Mapping[str, Scalar]) -> list[Scalar]:
        return [signals[f"{model.pelvis}.pos.y"]]

    fall_height_m = engine.read(read_height)[0] - _FALL_DISTANCE_M
    for step in range(_MAX_FALL_STEPS):
        if step % ACTION_REPEAT == 0:
            engine.excitations[:] = sample_controls(model, count, rng)
        engine.integrate()
        engine.active[:] *= (engine.read(read_height)[0] > fall_height_m) & (step < last_steps)
        speeds = [engine[f"{name}.vel"] for name in model.free_coordinates]
        engine.active[:] *= np.abs(speeds).max(axis=0) < _MAX_SPEED_RAD_PER_S
    engine.active[:] = 1
    return dict(zip(engine.field_indices, engine.buffer.astype(float), strict=True))


def _read_signals(engine: Engine, names: Sequence[str]) -> dict[str, np.ndarray]:
    return dict(zip(names, engine.read(lambda signals: [signals[name] for name in names]), strict=True))


def read_opensim_signals(model: Model, states: States) -> dict[str, np.ndarray]:
    return _read_signals(make_engine_with_states("opensim", model, states), list_model_signals(model).names)


def compute_rate_errors(model: Model, states: States) -> dict[str, float]:
    """Return the largest float64 error of each kind of time derivative, relative to that state's largest value."""
    kinds = {
        "accelerations": [f"{name}.acc" for name in model.free_coordinates],
        "fiber velocities": [f"{muscle.name}.fiber_velocity" for muscle in model.muscles],
    }
    reference, system = make_engine_with_states("opensim", model, states), MultibodySystem(model)
    actual = compute_signals(system, states)
    expected = _read_signals(reference, [name for names in kinds.values() for name in names])
    actuators = system.compute_dynamics(states).actuators
    kinds["activation rates"] = [actuator.name for actuator in model.actuators if actuator.has_activation_dynamics]
    for name in kinds["activation rates"]:
        actual[name] = actuators[name].activation_per_s
        expected[name] = np.array([simulation.get_activation_rate(name) for simulation in reference.simulations])
    errors = {}
    for kind, names in kinds.items():
        if names:
            actual_rates, expected_rates = (
                np.array(np.broadcast_arrays(*(values[name] for name in names))) for values in (actual, expected)
            )
            scales = np.maximum(abs(expected_rates).max(axis=0), 1e-3)
            errors[kind] = float((abs(actual_rates - expected_rates).max(axis=0) / scales).max())
    return errors


def compute_force_errors_n(model: Model, states: States) -> dict[str, float]:
    """Return the largest error of the compiled float32 code in ground and tendon forces."""
    layout, errors = list_model_signals(model), {}
    engines = [make_engine_with_states(name, model, states) for name in ("fast", "opensim")]
    for kind, pattern in (("ground", "*.force.?"), ("tendon", "*.tendon_force")):
        if names := [spec.name for spec in layout.select([pattern])]:
            actual, expected = (_read_signals(engine, names) for engine in engines)
            errors[kind] = max(float(abs(actual[name] - expected[name]).max()) for name in names)
    return errors


def compute_step_errors(
    model: Model,
    states: States,
    substeps_s: Sequence[float | None] = (None,),
    accuracy: float = 1e-7,
    *,
    has_stiff_initial_state: bool = False,
) -> np.ndarray:
    """Return the largest coordinate error after one step, with shape (substeps, num_envs)."""
    reference = make_engine_with_states("opensim", model, states, accuracy=accuracy)
    reference.integrate()
    errors, coordinate_count = [], len(model.free_coordinates)
    for substep_s in substeps_s:
        fast = make_engine_with_states("fast", model, states, substep_s=substep_s)
        fast.integrate(stiff=has_stiff_initial_state)
        errors.append(abs(fast.state - reference.state)[:coordinate_count].max(axis=0))
    return np.array(errors)

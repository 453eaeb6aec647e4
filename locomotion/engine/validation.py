"""Reject a model on which the fast engine's physics would differ from OpenSim's."""

import functools
import hashlib
import importlib.metadata
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from locomotion.compiler.cache import load_or_create
from locomotion.engine.opensim_simulation import DEFAULT_ACCURACY, Simulation
from locomotion.engine.wrap_agreement import compute_length_errors_m, list_wrapped_forces, without_wraps
from locomotion.errors import InputError
from locomotion.model.components import open_with_elastic_tendons
from locomotion.model.description import CLOCK, Model, Muscle, Thelen
from locomotion.model.floor import place_on_floor
from locomotion.model.opensim_io import has_opensim, serialize_model
from locomotion.model.signals import AXES, list_force_signals
from locomotion.physics.equilibrium import equilibrate_fibers
from locomotion.physics.signals import compute_signals
from locomotion.physics.stiffness import compute_substep_limits_s
from locomotion.physics.system import MultibodySystem

TOLERANCES = {"mass": 1e-9, "kinematics": 1e-6, "force": 1e-5, "muscle": 1e-5, "acceleration": 1e-5}
"""The largest error of each kind, relative to the component's largest signal in that state, or to 1 if larger."""
MAX_WRAP_ERROR_M = 1e-3
_VERTICAL_OFFSETS_M = (-0.02, -0.05, -0.1, 1.0, 1.0, 1.0)  # in the air, no contact force masks a small error
STATE_COUNT = len(_VERTICAL_OFFSETS_M)


def validate_model(model: Model, substep_s: float) -> None:
    """Raise `InputError` if the model differs from OpenSim's, or if it has a mode too fast for `substep_s`."""
    parameter, limit_s = _load_or_check_model(_without_task_inputs(model))
    if substep_s > limit_s * (1 + 1e-9):
        scale = 10 ** math.floor(math.log10(limit_s))
        suggested_s = math.floor(limit_s / scale) * scale
        raise InputError(
            f"the fast engine cannot integrate {model.name} with substep_s={substep_s:g}: {parameter}. "
            f'Change that parameter, set substep_s to {suggested_s:g} or less, or use engine="opensim"'
        )


def get_substep_limit_s(model: Model) -> float:
    return _load_or_check_model(_without_task_inputs(model))[1]


def compute_model_key(model: Model) -> str:
    """Return the cache key of a result that depends on the model's file and on the engine's code."""
    return hashlib.sha256(_compute_code_digest() + model.source).hexdigest()


def _without_task_inputs(model: Model) -> Model:
    return replace(model, obstacles=None, parameters=(), roles=())


@functools.lru_cache(maxsize=16)
def _load_or_check_model(model: Model) -> tuple[str, float]:
    """Return the parameter that limits the substep most, and that limit. Only a model that agrees is cached."""
    system = MultibodySystem(model)  # rejects unsupported components

    def check_model() -> bytes:
        # Without OpenSim, the model is from `save_description`, which has compared it.
        if has_opensim() and (mismatch := find_mismatch(model)):
            raise InputError(
                f"the fast engine differs from OpenSim on {model.name}: {mismatch}. "
                'The model has a property that the fast engine does not simulate. Use engine="opensim"'
            )
        limits = compute_substep_limits_s(system)
        return json.dumps(min(limits, key=lambda entry: entry[1], default=("", math.inf))).encode()

    parameter, limit_s = json.loads(load_or_create(f"validation-{compute_model_key(model)}", check_model))
    return parameter, limit_s


@functools.cache
def _compute_code_digest() -> bytes:
    """Hash all that determines the result, apart from the model's file."""
    package = Path(__file__).parents[1]
    paths = [*package.glob("model/*.py"), *package.glob("physics/*.py"), *package.glob("engine/*.py")]
    sources = [path.read_bytes() for path in sorted(paths)]
    return hashlib.sha256(
        b"".join([(importlib.metadata.version("opensim") if has_opensim() else "").encode(), *sources])
    ).digest()


def find_mismatch(model: Model) -> str | None:
    """Describe the first component whose signals differ from OpenSim's in float64, or return None."""
    if list_wrapped_forces(model):
        return _find_wrap_mismatch(model) or find_mismatch(without_wraps(model))
    model = place_on_floor(_remove_rigid_thelen_muscles(model))
    system, simulation = MultibodySystem(model), Simulation(model, DEFAULT_ACCURACY)
    checks = list(_list_checks(model))
    with np.errstate(all="ignore"):
        states = _sample_states(system)
        actual = compute_signals(system, states) | {"total mass": model.mass_kg}
        actuators = system.compute_dynamics(states).actuators
    rate_names = {
        f"{actuator.name}.activation_rate": actuator.name
        for actuator in model.actuators
        if actuator.has_activation_dynamics
    }
    actual |= {name: actuators[actuator].activation_per_s for name, actuator in rate_names.items()}
    expected = []
    for index in range(STATE_COUNT):
        signals = simulation.read_signals({name: float(values[index]) for name, values in states.items()})
        if not math.isfinite(signals["com.acc.y"]):
            return "OpenSim cannot compute its accelerations, as when a moving body has no mass or inertia"
        others = {name: simulation.get_activation_rate(actuator) for name, actuator in rate_names.items()}
        others["total mass"] = simulation.model.getTotalMass(simulation.state)
        expected.append(
            {name: others[name] if name in others else signals[name] for *_, names in checks for name in names}
        )
    for component, kind, names in checks:
        expected_values = np.array([[values[name] for values in expected] for name in names])
        actual_values = np.array([np.broadcast_to(actual[name], STATE_COUNT) for name in names])
        errors = np.nan_to_num(abs(actual_values - expected_values), nan=np.inf)
        errors /= abs(expected_values).max(axis=0, initial=1.0)
        if not errors.max() <= TOLERANCES[kind]:
            worst = np.unravel_index(errors.argmax(), errors.shape)
            return (
                f"in {component}, {names[worst[0]]} is {actual_values[worst]:.7g}, and {expected_values[worst]:.7g} "
                f"in OpenSim (relative tolerance {TOLERANCES[kind]:g})"
            )
    return None


def _find_wrap_mismatch(model: Model) -> str | None:
    """The median ignores a state at which OpenSim's wrapping jumps."""
    with np.errstate(all="ignore"):
        all_errors_m = compute_length_errors_m(model, _sample_states(MultibodySystem(model)))
    for name, errors_m in all_errors_m.items():
        if not (error_m := np.median(abs(errors_m))) <= MAX_WRAP_ERROR_M:
            return f"the wrapped path of {name} has a median error of {error_m:.2g} m (tolerance {MAX_WRAP_ERROR_M:g})"
    return None


def _list_checks(model: Model) -> Iterator[tuple[str, str, list[str]]]:
    """Yield a component, a key of `TOLERANCES` and signal names. Causes come before their effects."""
    yield "the bodies", "mass", ["total mass"]
    for body in sorted(model.bodies, key=lambda body: len(model.get_joint_chain(body.name))):
        names = [f"{body.name}.{quantity}.{axis}" for quantity in ("pos", "vel", "rot_vel") for axis in AXES]
        yield f"the joint {model.get_joint_chain(body.name)[-1].name}", "kinematics", names
    yield "the bodies' masses and mass centers", "kinematics", [f"com.pos.{axis}" for axis in AXES]
    for force in model.forces:
        component, kind = (
            f"the {type(force).__name__.lower()} {force.name}",
            "muscle" if isinstance(force, Muscle) else "force",
        )
        if specs := list_force_signals(force, model):
            yield component, kind, [spec.name for spec in specs]
        if isinstance(force, Muscle):
            yield component, kind, [f"{force.name}.fiber_velocity"]
        if getattr(force, "has_activation_dynamics", False):
            yield component, kind, [f"{force.name}.activation_rate"]
    if model.free_coordinates:
        yield "the coordinates", "acceleration", [f"{name}.acc" for name in model.free_coordinates]


def _remove_rigid_thelen_muscles(model: Model) -> Model:
    """OpenSim has no reference for them, so the rest of the model is compared without their forces."""
    if not any(isinstance(muscle.muscle_model, Thelen) and muscle.rigid_tendon for muscle in model.muscles):
        return model
    components, names = open_with_elastic_tendons(model.source)
    for name in names:
        components["Force"][name].set_appliesForce(False)
    forces = tuple(force for force in model.forces if force.name not in names)
    return replace(model, forces=forces, source=serialize_model(components.opensim_model))


def _sample_states(system: MultibodySystem) -> dict[str, np.ndarray]:
    """Return fields of shape (STATE_COUNT,) near the default pose, in which every limit and contact is loaded."""
    model, rng = system.model, np.random.default_rng(0)
    states = {name: np.full(STATE_COUNT, value) for name, value in model.get_default_state().items()}
    spread = np.linspace(0.1, 1.0, STATE_COUNT)
    for name in model.free_coordinates:
        scale = 1.0 if model.coordinates[name].rotational else 0.05
        states[f"{name}.pos"] += rng.uniform(-0.5, 0.5, STATE_COUNT) * scale * spread
        states[f"{name}.vel"] += rng.normal(0, scale, STATE_COUNT)
    if vertical := model.root_translations.get("y"):
        states[f"{vertical}.pos"] += _VERTICAL_OFFSETS_M
    for limit in model.limits:
        if limit.coordinate in model.free_coordinates:
            depth = rng.uniform(0.5, 1.5) * limit.transition
            states[f"{limit.coordinate}.pos"][-2:] = limit.lower - depth, limit.upper + depth
    if model.has_clock:
        states[f"{CLOCK}.pos"] = spread
    for actuator in model.actuators:
        low, high = np.clip(actuator.control_range, -1, 1)
        states[f"{actuator.name}.excitation"] = rng.uniform(low, high, STATE_COUNT)
        if actuator.has_activation_dynamics:
            states[f"{actuator.name}.raw_activation"] = rng.uniform(0.1, 0.9, STATE_COUNT)
    states = system.satisfy_constraints(states)
    fibers_m = equilibrate_fibers(system, states)
    return states | {name: length_m * rng.uniform(0.99, 1.01, STATE_COUNT) for name, length_m in fibers_m.items()}

"""A model's components and anatomy, and the agreement and speed of the two engines on it."""

import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from locomotion.engine import CompiledEngine, make_engine
from locomotion.engine.validation import get_substep_limit_s
from locomotion.engine.wrap_agreement import compute_wrap_errors, list_wrapped_forces, without_wraps
from locomotion.errors import InputError
from locomotion.mdp.initial_actions import GaitSeed
from locomotion.model import Model, load_model
from locomotion.model.anatomy import find_ankle_springs, find_prosthesis_bodies, require_legs
from locomotion.model.description import Muscle
from locomotion.model.floor import place_on_floor
from locomotion.model.muscle_roles import ROLES, find_muscle_roles
from locomotion.model.options import ModelOptions
from locomotion.model.sides import SIDE_NAMES
from locomotion.model.symmetry import find_asymmetry
from locomotion.study import agreement

LIMITS = {
    "rates in float64": 1e-6,
    "forces in float32 (N)": 1.0,
    "one step, median (rad)": 1e-3,
    "wrapped length, worst RMS (mm)": 0.5,
    "wrapped moment arm, worst RMS (mm)": 2.0,
}
"""The first two are measured without the wrap objects, and the last two only for a model that has some."""
_STATE_COUNT, _FAST_NUM_ENVS, _TIMED_EPISODE_STEPS = 24, 1024, 40
_TIMING_S = 1.0
_STEP_COMPARISON_TIMEOUT_S, _MIN_COMPARED_STEPS = 20.0, 3


@dataclass(frozen=True)
class ModelCheck:
    model: Model
    found: dict[str, str]
    """A description of each kind of component, and of the anatomy."""
    errors: dict[str, float] = field(default_factory=dict)
    """The fast engine's errors against OpenSim, by the keys of `LIMITS`. Empty if either engine rejects the model."""
    steps_per_s: dict[str, float] = field(default_factory=dict)
    """The speed on one core of each engine that runs the model."""
    rejections: dict[str, str] = field(default_factory=dict)
    """The error message of each engine that rejects the model."""
    compared_step_count: int = 0
    wrap_jump_count: int | None = None
    """The number of states at which a wrapped path's length jumps in OpenSim itself."""

    @property
    def agrees(self) -> bool:
        return bool(self.errors) and all(error <= LIMITS[name] for name, error in self.errors.items())

    @property
    def passed(self) -> bool:
        """Whether the fast engine runs the model, and agrees with OpenSim if that runs it too."""
        return "fast" not in self.rejections and (self.agrees or not self.errors)

    def __repr__(self) -> str:
        lines = [f"Model {self.model.name}", *(f"  {name}: {text}" for name, text in self.found.items())]
        for engine, message in self.rejections.items():
            if engine == "fast" and self.model.unsupported:
                lines += ["The fast engine REJECTS the model, since it cannot simulate these components:"]
                lines += [f"  {component}" for component in self.model.unsupported]
            else:
                lines += [f"The {engine} engine REJECTS the model:", f"  {message}"]
        if self.model.unsupported and "opensim" in self.steps_per_s:
            lines += ['Use engine="opensim".']
        if self.errors:
            states = f"{_STATE_COUNT} states under random actions"
            states += f" ({self.compared_step_count} for one step)" * (self.compared_step_count < _STATE_COUNT)
            lines += [f"The engines {'agree' if self.agrees else 'DIFFER'}, on {states}:"]
            lines += [f"  {name}: {error:.2g} (limit {LIMITS[name]:g})" for name, error in self.errors.items()]
        if self.wrap_jump_count is not None:
            lines += [f"  states at which OpenSim's own wrapping jumps, which are left out: {self.wrap_jump_count}"]
        if self.steps_per_s:
            lines += ["Steps per second on one core:"]
            lines += [f"  {name}: {_format_rate(rate)}" for name, rate in self.steps_per_s.items()]
        if len(self.steps_per_s) == 2:
            lines += [f"  ratio: {_format_rate(self.steps_per_s['fast'] / self.steps_per_s['opensim'])}"]
        return "\n".join(lines)


def _format_rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def check_model(
    model: str | os.PathLike[str] | Model,
    *,
    on_progress: Callable[[str], object] = lambda _: None,
    **options: Any,
) -> ModelCheck:
    """List a model's components and their roles, and measure the engines' agreement and speed on it.

    `options` are those of `save_model`. `on_progress` is called with a description of each stage, as it starts.
    """
    on_progress("Reading the model")
    given = {name: value for name, value in options.items() if value is not None}
    model = ModelOptions.parse(given, "check_model").edit_model(load_model(model))
    found, model = _describe_model(model), place_on_floor(model)
    steps_per_s, rejections = {}, {}
    for engine, num_envs in (("fast", _FAST_NUM_ENVS), ("opensim", 1)):
        try:
            if engine == "fast":
                on_progress("Comparing the model with OpenSim's")
                get_substep_limit_s(model)
                on_progress("Compiling the model, and selecting its substep")
                found["default substep"] = f"{1000 * CompiledEngine(model, 1, {}).substep_s:g} ms"
            on_progress(f"Building and timing the {engine} engine")
            steps_per_s[engine] = _measure_steps_per_s(engine, model, num_envs)
        except InputError as error:
            rejections[engine] = str(error)
    if rejections:
        return ModelCheck(model, found, {}, steps_per_s, rejections)
    on_progress(f"Comparing rates and forces on {_STATE_COUNT} states")
    states = agreement.sample_random_action_states(model, _STATE_COUNT)
    unwrapped = without_wraps(model)
    rate_error = max(agreement.compute_rate_errors(unwrapped, states).values())
    force_error_n = max(agreement.compute_force_errors_n(unwrapped, states).values(), default=0.0)
    step_errors = _compare_steps(model, states, on_progress)
    errors, jump_count = [rate_error, force_error_n, float(np.median(step_errors))], None
    if list_wrapped_forces(model):
        on_progress("Comparing the wrapped paths")
        wraps = compute_wrap_errors(model, states)
        errors += [1000 * max(errors_m.values()) for errors_m in (wraps.length_rms_m, wraps.moment_arm_rms_m)]
        jump_count = wraps.jump_count
    return ModelCheck(
        model, found, dict(zip(LIMITS, errors, strict=False)), steps_per_s, {}, len(step_errors), jump_count
    )


def _compare_steps(model: Model, states: agreement.States, on_progress: Callable[[str], object]) -> list[float]:
    """Return the error after one step from each state, up to a timeout: OpenSim can need seconds for one step."""
    errors: list[float] = []
    deadline_s = time.monotonic() + _STEP_COMPARISON_TIMEOUT_S
    for index in np.arange(_STATE_COUNT).reshape(2, -1).T.ravel():  # early and falling states alternate
        if len(errors) >= _MIN_COMPARED_STEPS and time.monotonic() > deadline_s:
            break
        on_progress(f"Comparing one step from state {len(errors) + 1} of {_STATE_COUNT}")
        state = {name: values[index : index + 1] for name, values in states.items()}
        errors.append(np.nan_to_num(agreement.compute_step_errors(model, state).item(), nan=np.inf))
    return errors


def _describe_gait_seed(model: Model) -> str:
    excitations = GaitSeed().build_sequences(model, [muscle.name for muscle in model.muscles])[0, 0]
    return f"they drive {np.sum(excitations > GaitSeed().others)} muscles"


def _describe_model(model: Model) -> dict[str, str]:
    muscle_counts = Counter(map(_describe_muscle, model.muscles))
    sphere_count = sum(len(contact.spheres) for contact in model.contacts)
    other_contact = "only OpenSim simulates it" if model.has_ground_contact else "none; foot_spheres adds some"
    found = {
        "bodies": f"{len(model.bodies)}, of {model.mass_kg:.1f} kg in all; the pelvis is {model.pelvis}",
        "coordinates": f"{len(model.free_coordinates)} free, of {len(model.coordinates)}",
        "muscles": ", ".join(f"{count} {kind}" for kind, count in muscle_counts.items()),
        "motors": ", ".join(f"{m.name} ({m.control_range[0]:g} to {m.control_range[1]:g})" for m in model.motors),
        "ground contact": f"{sphere_count} spheres" if sphere_count else other_contact,
        "limits and springs": ", ".join(force.name for forces in (model.limits, model.springs) for force in forces),
    }
    if model.floor_offset_m:
        found["initial pose"] = f"the default, shifted by {model.floor_offset_m:+.3f} m to stand on the floor"
    describers: dict[str, Callable[[], str]] = {
        **{f"{name} leg": partial(_describe_leg, model, side) for side, name in SIDE_NAMES.items()},
        "prosthesis": partial(_describe_prosthesis, model),
        "gait seeds": partial(_describe_gait_seed, model),
        "mirroring": lambda: f"no, since {reason}" if (reason := find_asymmetry(model)) else "yes",
    }
    for name, describe in describers.items():
        try:
            found[name] = describe()
        except InputError as error:
            found[name] = "unknown" if str(error) in found.values() else str(error)
    return {name: text or "none" for name, text in found.items()}


def _describe_muscle(muscle: Muscle) -> str:
    kind = type(muscle.muscle_model).__name__ if muscle.muscle_model else "OpenSim-only"
    return kind + " with rigid tendons" * muscle.rigid_tendon


def _describe_leg(model: Model, side: str) -> str:
    leg, roles = require_legs(model)[side], find_muscle_roles(model)[side]
    joints = ", ".join(f"{joint} {coordinate.name}" for joint, (_, coordinate) in leg.joints.items())
    return f"foot {leg.foot}, {joints}; muscle roles {', '.join(role for role in ROLES if role in roles) or 'none'}"


def _describe_prosthesis(model: Model) -> str:
    bodies = find_prosthesis_bodies(model)
    return ", ".join([*bodies, *(spring.name for spring in find_ankle_springs(model))]) if bodies else ""


def _measure_steps_per_s(engine_name: str, model: Model, num_envs: int) -> float:
    """Time short episodes under random controls, for `_TIMING_S` and at least one control interval."""
    engine, rng = make_engine(engine_name, model, num_envs, threads=1), np.random.default_rng(0)
    initial_state, elapsed_s, step_count = engine.state.copy(), 0.0, 0
    engine.integrate()  # compiles the physics, or builds the OpenSim model
    while elapsed_s < _TIMING_S or step_count % agreement.ACTION_REPEAT:
        if step_count % _TIMED_EPISODE_STEPS == 0 or not np.isfinite(engine.state).all():
            engine.state[:] = initial_state
        if step_count % agreement.ACTION_REPEAT == 0:
            engine.excitations[:] = agreement.sample_controls(model, num_envs, rng)
        start_s = time.perf_counter()
        engine.integrate()
        elapsed_s, step_count = elapsed_s + time.perf_counter() - start_s, step_count + 1
    return num_envs * step_count / elapsed_s

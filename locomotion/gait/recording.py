"""Simulate a policy or a sequence of controls, and record every step."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from locomotion.engine import STEP_S
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.fields import Output
from locomotion.envs.recorder import TrajectoryRecorder
from locomotion.errors import InputError
from locomotion.gait.file import SUFFIX, save_gait
from locomotion.gait.motion import Episode, Gait
from locomotion.io.output_paths import validate_output_path
from locomotion.mdp.features import TermLike
from locomotion.model import Model
from locomotion.model.editing import with_values
from locomotion.model.signals import AXES
from locomotion.tasks import AnyTaskConfig

if TYPE_CHECKING:
    from locomotion.policy.policy import Policy

DEFAULT_SEED = 1


def record(
    policy: "str | os.PathLike[str] | Policy",
    out: str | os.PathLike[str] | None = None,
    *,
    engine: str = "fast",
    seed: int = DEFAULT_SEED,
    task: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    features: Iterable[TermLike] = (),
    overwrite: bool = False,
) -> Gait:
    """Run one episode as `evaluate` does, with any overrides of the policy's task, and save it to `out`.

    `options` are those of `reset`, such as targets of your own.
    """
    from locomotion.policy.evaluation import run_episodes
    from locomotion.policy.file import load_policy

    path = None if out is None else validate_output_path(out, [SUFFIX], overwrite)
    name = Path(policy).name if isinstance(policy, str | os.PathLike) else "policy"
    policy = load_policy(policy, features)
    with TrajectoryRecorder(policy.make_env(policy.build_task(**task or {}), engine, 1)) as recorder:
        (episode,) = run_episodes(policy.actor, recorder.batch, [seed], options).episodes
    gait = _build_gait(name, recorder, policy.override_task_config(task or {}), seed, terminated=episode.fell)
    if path:
        save_gait(gait, path, overwrite=overwrite)
    return gait


def simulate_controls(
    name: str,
    controls: np.ndarray,
    task_config: AnyTaskConfig,
    model: Model,
    engine: str,
    seed: int | None,
    initial_fields: Mapping[str, float] | None = None,
) -> Gait:
    """Apply controls of shape (steps, actuators) to every actuator, until they run out or the model falls.

    `initial_fields` has any states and parameters that differ from the task's.
    """
    task = task_config.model_copy(update={"controllers": {}, "terminations": ()}).build_task(model)
    batch, terminated = BatchedEnv(replace(task, controllers={}), (), engine, 1), False
    batch.reset([seed or 0])
    for field_name, value in (initial_fields or {}).items():
        batch.engine[field_name][:] = value
    with TrajectoryRecorder(batch) as recorder:
        recorder.record_frame()
        for action in controls:
            batch.done[0] = 0  # it continues past the task's time limit
            if terminated := bool(batch.step(action[None])[Output.TERMINATED, 0]):
                break
    return _build_gait(name, recorder, task_config, seed, terminated=terminated)


def _build_gait(
    name: str, recorder: TrajectoryRecorder, task_config: AnyTaskConfig, seed: int | None, *, terminated: bool
) -> Gait:
    batch, values = recorder.batch, recorder.get_episode(0)
    model, sample_count = batch.task.model, len(values["score"])
    if sample_count < 2:
        raise InputError(f"the {batch.engine_name} engine could not take the first step of {name}")
    targets = [values[target] for axis in AXES if (target := f"target.vel.{axis}") in values]
    episode = Episode(
        task=task_config.with_embedded_inputs(batch.task),
        model=model,
        engine=batch.engine_name,
        seed=seed,
        settings={parameter: float(values[parameter][0]) for parameter in model.parameter_defaults},
        excitations=np.column_stack([values[f"{actuator.name}.excitation"][1:] for actuator in model.actuators]),
        targets=np.column_stack(targets) if targets and seed is not None else None,
        rewards=np.diff(values["score"]) if seed is not None else None,
        fell=terminated,
    )
    states = {state: values[state] for state in model.get_default_state()}
    notes = ("The integration failed, so the gait ends at its last finite step.",) if batch.failed[0] else ()
    time_s = np.arange(sample_count) * STEP_S
    gait = Gait(name, with_values(model, episode.settings), time_s, states, episode, notes=notes)
    if errors_deg := gait.tracking_errors_deg:
        text = ", ".join(f"{coordinate} {error_deg:.1f}" for coordinate, error_deg in errors_deg.items())
        return replace(gait, notes=(*notes, f"RMSE from the tracked motion over the episode, in degrees: {text}."))
    return gait

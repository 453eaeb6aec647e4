"""Optimize a device's parameters together with the policy that uses it."""

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from locomotion.algorithms.codesign import Codesign
from locomotion.algorithms.config import SHACConfig
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.errors import InputError, validate_integer, validate_type
from locomotion.gait import record, report, save_gait
from locomotion.io.atomic import write_bytes
from locomotion.io.spreadsheets import encode_csv
from locomotion.mdp.features import TermLike, to_user_terms
from locomotion.mdp.task import Task
from locomotion.policy.evaluation import run_episodes
from locomotion.policy.file import POLICY_FILE, load_policy, save_policy
from locomotion.policy.policy import Policy
from locomotion.policy.transfer import transfer_actor_tensors
from locomotion.processes import map_in_processes
from locomotion.study.design_problem import DesignProblem, define_problem
from locomotion.study.design_results import FALLS, TERM_LABELS, TOTAL_COST, Design
from locomotion.tasks.training_task import TrainingTaskConfig, make_training_task
from locomotion.training.builder import build_policy, build_policy_env, build_training_task
from locomotion.training.train import isolate_torch_state

_MAX_SEEDS = 100
_CURVE_POINT_COUNT, _EPISODE_COUNT = 9, 4
_STEADY_AFTER_S, _EPISODE_STEPS = 3.0, 900
type _Case = tuple[str, float, dict[str, float]]
"""A label, the value of the parameter that it varies or NaN, and every parameter's value."""


def design(
    policy: str | os.PathLike[str] | Policy,
    *,
    optimize: Sequence[str],
    out: str | os.PathLike[str],
    ranges: Mapping[str, Sequence[float]] | None = None,
    seeds: int = 4,
    minutes: float = 1.5,
    overrides: Mapping[str, Any] | None = None,
    features: Iterable[TermLike] = (),
) -> Design:
    """Optimize the named parameters in `seeds` independent trainings of `minutes` each, and write the results to `out`.

    `overrides` change the training config by dotted key: `task.*` for the person and the speed, and
    `practice.reward.*` for the objective's weights.
    """
    validate_type("out", out, str | os.PathLike, "a path")
    validate_type("optimize", optimize, Sequence, "a list of parameter names")
    validate_integer("seeds", seeds, 2, _MAX_SEEDS)
    if (directory := Path(out)).exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is in use; choose a new or an empty directory")
    names = optimize.split(",") if isinstance(optimize, str) else optimize
    terms = to_user_terms(features)
    problem = define_problem(
        load_policy(policy, terms), names, ranges or {}, {"minutes": minutes, **(overrides or {})}, terms
    )
    before = record(problem.policy)
    directory.mkdir(parents=True, exist_ok=True)  # before the trainings, in case it is not writable
    results = map_in_processes(partial(_run_training, problem), range(seeds), get_cpu_count())

    trainings = pd.DataFrame([optimum for optimum, _, _ in results]).rename_axis("seed")
    distances = ((trainings - trainings.mean()) / np.ptp(list(problem.ranges.values()), axis=1)).pow(2).sum(axis=1)
    task_config = problem.make_task_config(trainings.mean().to_dict())
    policies = [replace(trained, task_config=task_config) for _, trained, _ in results]
    best_policy = policies[int(distances.to_numpy().argmin())]
    baseline = evaluate_cases(problem, problem.policy, [("before", math.nan, problem.original_values)])
    evaluations = pd.concat([baseline, *(table for _, _, table in results)], ignore_index=True)
    result = Design(
        problem.ranges,
        problem.original_values,
        trainings,
        evaluations,
        policies,
        best_policy,
        before,
        record(best_policy),
    )
    _save_design(result, directory)
    return result


def train_design(problem: DesignProblem, seed: int) -> tuple[dict[str, float], Policy]:
    """Return one training's optimum and its policy."""
    config, task, rng = problem.config, problem.build_task(), np.random.default_rng([problem.config.seed, seed])
    assert isinstance(config.learner, SHACConfig)
    with isolate_torch_state(int(rng.integers(2**32)), 1, torch.device("cpu")):
        options = {"differentiable": True, "substep_s": config.substep_s, "threads": 1}
        batch = build_policy_env(config, build_training_task(config, task, rng), "fast", config.walkers, **options)
        algorithm = Codesign(batch, config.learner, problem.ranges, problem.original_values, rng)
        algorithm.agent.load_actor(transfer_actor_tensors(problem.policy, batch))
        progress, step_count, start_s = 0.0, 0, None
        while progress < 1:
            statistics = algorithm.run_iteration(progress)
            algorithm.agent.update_normalizers(statistics.observations, statistics.rewards)
            # The clock starts after the first iteration, which compiles the step.
            step_count, start_s = step_count + statistics.steps, start_s or time.monotonic()
            progress = step_count / config.steps if config.steps else (time.monotonic() - start_s) / 60 / config.minutes
    return algorithm.optimum, build_policy(config, task, algorithm.agent.ema_actor)


def _run_training(problem: DesignProblem, seed: int) -> tuple[dict[str, float], Policy, pd.DataFrame]:
    optimum, policy = train_design(problem, seed)
    cases = [("retrained, original device", math.nan, problem.original_values), ("after", math.nan, optimum)]
    for name, value_range in problem.ranges.items():
        cases += [(name, x, optimum | {name: x}) for x in np.linspace(*value_range, _CURVE_POINT_COUNT).tolist()]
    return optimum, policy, evaluate_cases(problem, policy, cases).assign(seed=seed)


def evaluate_cases(problem: DesignProblem, policy: Policy, cases: Sequence[_Case]) -> pd.DataFrame:
    """Return each case's costs as means over the steady 10 ms steps of the same episodes."""
    reward = problem.config.practice.reward
    noisy = TrainingTaskConfig(start_noise=0.2, pushes_per_s=0, episode_steps=_EPISODE_STEPS, reward=reward)
    task: Task = make_training_task(problem.build_task(), noisy, 0, problem.config.user_terms)
    weights = {name: -weight for name, weight in (task.training_rewards or {}).items() if weight < 0}
    names = tuple(dict.fromkeys([*weights, *TERM_LABELS]))
    batch = policy.make_env(task, "fast", len(cases) * _EPISODE_COUNT, threads=1)
    totals, counts = np.zeros((len(names), batch.num_envs)), np.zeros(batch.num_envs)

    def accumulate_terms() -> None:
        is_counted = (batch.time_s > _STEADY_AFTER_S) & (batch.done == 0)
        totals[:, is_counted] += batch.read_signals(names)[:, is_counted]
        counts[is_counted] += 1

    batch.step_callbacks.append(accumulate_terms)
    settings = {name: np.repeat([values[name] for *_, values in cases], _EPISODE_COUNT) for name in problem.ranges}
    seeds = list(range(1, _EPISODE_COUNT + 1)) * len(cases)
    fell = np.array([x.fell for x in run_episodes(policy.actor, batch, seeds, {"settings": settings}).episodes])
    terms = pd.DataFrame(totals.T, columns=names).div(np.where(fell, np.nan, counts), axis=0)
    episodes = pd.DataFrame({TOTAL_COST: terms[list(weights)] @ pd.Series(weights), FALLS: 100.0 * fell})
    episodes = episodes.join(terms[list(TERM_LABELS)].rename(columns=TERM_LABELS))
    labels = pd.DataFrame([case[:2] for case in cases], columns=["case", "value"])
    return labels.join(episodes.groupby(episodes.index // _EPISODE_COUNT).mean())


def _save_design(result: Design, directory: Path) -> None:
    save_policy(result.policy, directory / POLICY_FILE)
    write_bytes(directory / "model.osim", result.after.model.source, overwrite=False)
    tables = {"optimum": result.optimum, "trainings": result.trainings, "tradeoff": result.tradeoff}
    for name, table in (tables | {"comparison": result.comparison.rename_axis("case")}).items():
        write_bytes(directory / f"{name}.csv", encode_csv(table.reset_index()), overwrite=False)
    write_bytes(directory / "tradeoff.png", result.plot()._repr_png_(), overwrite=False)
    save_gait(result.before, directory / "before.npz")
    save_gait(result.after, directory / "after.npz")
    report(
        replace(result.after, name="after"), directory / "gaits.html", reference=replace(result.before, name="before")
    )

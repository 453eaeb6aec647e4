"""Train or evaluate over a grid of settings, and compute metrics at each point."""

import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.engine import EngineName
from locomotion.errors import InputError, validate_integer, validate_type
from locomotion.gait.analysis import Analysis
from locomotion.gait.events import HIGH_CONTACT_THRESHOLD_BW
from locomotion.gait.recording import record
from locomotion.gait.segmentation import EventDefinition, Segmentation
from locomotion.io.atomic import write_bytes
from locomotion.io.container import Format
from locomotion.io.spreadsheets import encode_csv
from locomotion.mdp.features import TermLike
from locomotion.mdp.task import Task
from locomotion.model.parameters import ModelParameters
from locomotion.policy.evaluation import evaluate
from locomotion.policy.file import load_policy
from locomotion.policy.policy import Policy
from locomotion.processes import map_in_processes
from locomotion.study.sweep_results import METRICS, Sweep
from locomotion.training.config import Config
from locomotion.training.config_file import load_config, normalize_overrides, parse_config
from locomotion.training.evaluation import build_validated_task
from locomotion.training.run_directory import has_checkpoint
from locomotion.training.train import run_training_job

MAX_JOBS = 10_000
_MAX_EPISODES = 100_000
_PLAN_FILE = "plan.safetensors"
_PLAN = Format("sweep plan", version=2, max_bytes=10_000_000)
_RESULT = Format("sweep result", version=2, max_bytes=10_000_000)
_GAIT_METRICS_VERSION = 2
"""Increases when a gait metric's definition changes. Version 1 had 0.25 MPa muscles, and included the first strides."""


@dataclass(frozen=True)
class _Job:
    source: Config | Policy
    task_overrides: dict[str, Any]
    """Overrides of a policy's task. Empty for a config, which already includes them."""
    seed: int
    directory: Path

    @property
    def result_path(self) -> Path:
        return self.directory.with_suffix(".safetensors")


def sweep(
    config: str | os.PathLike[str] | Config | None = None,
    *,
    vary: Mapping[str, Sequence[Any]],
    out: str | os.PathLike[str],
    policy: str | os.PathLike[str] | Policy | None = None,
    seeds: int = 3,
    episodes: int = 20,
    engine: str = "fast",
    overrides: Mapping[str, Any] | None = None,
    features: Iterable[TermLike] = (),
) -> Sweep:
    """Train `config` at every combination of the values in `vary` or, given `policy` instead, only evaluate that.

    Each seed has its own `episodes`, which are the same at every point. The same call resumes an interrupted sweep.
    """
    if (config is None) == (policy is None):
        raise InputError("a sweep takes either a config to train or a policy to evaluate")
    validate_type("out", out, str | os.PathLike, "a path")
    validate_integer("episodes", episodes, 1, _MAX_EPISODES)
    if engine not in get_args(EngineName):
        raise InputError(f"engine = {engine!r}: expected {' or '.join(map(repr, get_args(EngineName)))}")
    normalize_overrides(overrides)  # validates only, since a policy's task keys are case-sensitive
    points = _list_points(vary, seeds)
    point_overrides = [
        {_expand_key(key): value for key, value in {**(overrides or {}), **point}.items()} for point in points
    ]
    features, directory = list(features), Path(out)
    sources: list[Config | Policy]
    tasks: list[Task]
    if config is not None:
        configs = [_load_point_config(config, values, features) for values in point_overrides]
        source_description: Any = [point_config.model_dump(mode="json") for point_config in configs]
        sources, tasks = [*configs], list(map(build_validated_task, configs))
    else:
        policy = load_policy(policy or "", features)
        point_overrides = [
            {key.removeprefix("task."): value for key, value in values.items()} for values in point_overrides
        ]
        sources, tasks = [policy] * len(points), [policy.build_task(**values) for values in point_overrides]
        for task in tasks:  # reports an invalid point before any work
            policy.make_env(task, engine, 1)
        weights = b"".join(tensor.numpy().tobytes() for tensor in policy.actor.state_dict().values())
        source_description = sha256(weights).hexdigest()
    plan = {
        "changes": point_overrides,
        "source": source_description,
        "models": [task.model.checksum for task in tasks],
        "episodes": int(episodes),
        "engine": engine,
    }
    _validate_or_write_plan(directory, plan)

    jobs = [
        _Job(source, {} if config is not None else values, seed, directory / f"point-{index}-seed-{seed}")
        for index, (source, values) in enumerate(zip(sources, point_overrides, strict=True))
        for seed in range(seeds)
    ]
    # An evaluation on OpenSim already distributes its episodes over the cores.
    process_count = 1 if engine == "opensim" and config is None else get_cpu_count()
    map_in_processes(partial(_run_job, episodes=episodes, engine=engine), _list_pending_jobs(jobs), process_count)
    labels = [{key: _format_label(value) for key, value in point.items()} for point in points for _ in range(seeds)]
    rows = [label | {"seed": job.seed} | _read_result(job)[0] for label, job in zip(labels, jobs, strict=True)]
    result = Sweep(pd.DataFrame(rows), tuple(vary), engine)
    write_bytes(directory / "results.csv", encode_csv(result.runs), overwrite=True)
    write_bytes(directory / "table.csv", encode_csv(result.table.reset_index()), overwrite=True)
    write_bytes(directory / "plots.png", result.plot()._repr_png_(), overwrite=True)
    return result


def _list_points(vary: Mapping[str, Sequence[Any]], seeds: int) -> list[dict[str, Any]]:
    validate_integer("seeds", seeds, 2, MAX_JOBS)
    if not isinstance(vary, Mapping) or not vary:
        raise InputError(f"vary = {vary!r}: expected at least one key, with a list of values")
    for key, values in vary.items():
        validate_type("a key of vary", key, str, "a string")
        if not isinstance(values, Sequence) or isinstance(values, str) or not values:
            raise InputError(f"vary[{key!r}] = {values!r}: expected a list of at least one value")
    if (job_count := math.prod(map(len, vary.values())) * seeds) > MAX_JOBS:
        raise InputError(f"the sweep has {job_count:,} points times seeds, and the limit is {MAX_JOBS:,}")
    return [dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values())]


def _expand_key(key: str) -> str:
    """A model parameter's name is short for `task.settings.NAME`."""
    key = f"settings.{key}" if key.partition(".")[0] in ModelParameters.model_fields else key
    return f"task.{key}" if key.startswith("settings.") else key


def _load_point_config(
    config: str | os.PathLike[str] | Config, overrides: dict[str, Any], features: list[Any]
) -> Config:
    if "seed" in overrides:
        raise InputError("a sweep sets seed itself; set the number of seeds with seeds")
    return load_config(config, {"threads": 1} | overrides).with_features(features)


def _validate_or_write_plan(directory: Path, plan: dict[str, Any]) -> None:
    plan, path = json.loads(json.dumps(plan, default=float)), directory / _PLAN_FILE
    if not path.exists():
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(f"{directory} is in use, and contains no sweep to resume; choose another directory")
        _PLAN.write(path, plan, {}, overwrite=False)
    stored = _PLAN.read(path)[0]
    if isinstance(stored["source"], list):  # embedded configs have their own versions
        configs = (parse_config(values, f"the sweep in {directory}") for values in stored["source"])
        stored["source"] = [config.model_dump(mode="json") for config in configs]
    if keys := [key for key in plan if stored[key] is not None and plan[key] != stored[key]]:
        raise InputError(f"{directory} contains a sweep with other {' and '.join(keys)}; choose another directory")


def _read_result(job: _Job) -> tuple[dict[str, float], int]:
    """Return the metrics, and the version of their definitions."""
    metrics = _RESULT.read(job.result_path)[0]
    return metrics, metrics.pop("gait_metrics_version", 1)


def _list_pending_jobs(jobs: list[_Job]) -> list[_Job]:
    """Return the jobs that have no result, or whose gait metrics are outdated. One table has one definition."""
    results = [(job, *_read_result(job)) for job in jobs if job.result_path.exists()]
    pending = [job for job in jobs if not job.result_path.exists()]
    measured = [(job, version) for job, row, version in results if any(math.isfinite(row[m]) for m in METRICS[2:])]
    outdated = [job for job, version in measured if version != _GAIT_METRICS_VERSION]
    missing = [
        job.directory for job in outdated if isinstance(job.source, Config) and not has_checkpoint(job.directory)
    ]
    if not missing:
        return pending + outdated
    if pending or len(outdated) < len(measured):
        raise InputError(
            f"{missing[0].parent} has asymmetries and costs of transport with an earlier release's definitions, and "
            f"the run {missing[0]} that would recompute them is missing. Restore it, or choose another directory"
        )
    return []


def _format_label(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, Sequence | Mapping | None) and not isinstance(value, str) else value


def _run_job(job: _Job, *, episodes: int, engine: str) -> None:
    policy, task = job.source, job.task_overrides
    if isinstance(policy, Config):
        policy = run_training_job(policy, job.seed, job.directory, resume=True).policy
    evaluation = evaluate(policy, engine=engine, episodes=episodes, seed=1 + job.seed * episodes, task=task)
    metrics = [evaluation.mean, 100 * evaluation.falls / episodes, math.nan, math.nan, math.nan]
    if completed_seeds := [episode.seed for episode in evaluation.episodes if not episode.fell]:
        gait = record(policy, engine=engine, seed=completed_seeds[0], task=task)
        # All points of a sweep are compared, so they share the threshold that suits a dragged foot.
        analysis = Analysis(gait, Segmentation(gait, EventDefinition(threshold_bw=HIGH_CONTACT_THRESHOLD_BW)))
        asymmetries = analysis.measures.get("asymmetry (%)", {})
        metrics[2:4] = (asymmetries.get(name, math.nan) for name in ("step length (m)", "stance (%)"))
        metrics[4] = analysis.energy.get("cost of transport (J/kg/m)", math.nan)
    result = dict(zip(METRICS, map(float, metrics), strict=True)) | {"gait_metrics_version": _GAIT_METRICS_VERSION}
    _RESULT.write(job.result_path, result, {}, overwrite=True)

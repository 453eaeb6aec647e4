"""The state of a training run: its budget, curriculum, evaluations and checkpoints."""

import math
import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from locomotion.algorithms.agent import COMPONENTS, Component
from locomotion.algorithms.algorithm import Algorithm, TrainingStatistics, sample_training_seeds
from locomotion.errors import InputError
from locomotion.mdp.initial_actions import GaitSeed
from locomotion.policy.evaluation import RolloutResult
from locomotion.policy.file import POLICY_FILE, load_actor_tensors, load_policy, save_policy
from locomotion.policy.policy import Policy
from locomotion.policy.summary import RunningMeanVariance
from locomotion.policy.transfer import transfer_actor_tensors
from locomotion.training.builder import (
    build_algorithm,
    build_policy,
    build_policy_env,
    build_training_task,
    build_trajectory_optimizer,
    get_custom_model_source,
    get_search_config,
)
from locomotion.training.checkpoint import (
    read_checkpoint,
    read_replay_buffers,
    write_checkpoint,
    write_replay_buffers,
)
from locomotion.training.config import Config
from locomotion.training.distributed.parameter_server import ParameterServer
from locomotion.training.evaluation import Evaluator
from locomotion.training.resuming import build_resumed_task, load_component
from locomotion.training.run_directory import CHECKPOINT_FILE, REPLAY_FILE, Metrics, RunDirectory

_MAX_UNCOUNTED_SETUP_S, _MIN_MINUTES = 20.0, 0.01
"""If a shorter set-up uses all of a longer budget, as in a smoke test, the budget starts after it."""
_MAX_EVALUATION_INTERVAL_S = 60.0
_MAX_REPLAY_SAVE_TIME_FRACTION = 0.02


class Runner:
    """A run in progress. `train` drives it, and passes it to `after_trial` after each evaluation."""

    def __init__(
        self,
        config: Config,
        path: Path,
        thread_count: int,
        start_time_s: float,
        *,
        resume: bool,
        source_config: Config | None = None,
    ) -> None:
        """`start_time_s` is from `time.monotonic`. `source_config` is the config before any overrides."""
        self.config, self.path, self._source_config = config, path, source_config
        self._thread_count, self._start_time_s, self._resumed = thread_count, start_time_s, resume
        self.metrics: list[Metrics] = []
        self.steps, self.stage, self.best_score = 0, 0, -math.inf
        self._best_rank: tuple[float, ...] = ()
        self._failure_count, self._recent_statistics = 0, TrainingStatistics()
        self._previous_minutes = self._search_fraction = self._next_replay_save_s = self._uncounted_s = 0.0
        self._setup_minutes = 0.0
        self._rng = np.random.default_rng(config.seed)
        with ExitStack() as resources:
            checkpoint = None
            if resume:
                self._open_directory(resources)
                checkpoint = read_checkpoint(path / CHECKPOINT_FILE)
                self._rng.bit_generator.state = checkpoint["random"]
                self.stage = min(checkpoint["stage"], len(config.stages))
            task = self._task = build_resumed_task(config, checkpoint, path) if checkpoint else config.task.build_task()
            self._evaluator = Evaluator(config, task, thread_count)
            search_config = get_search_config(config, task) if not checkpoint or checkpoint["search"] else None
            self._search = (
                build_trajectory_optimizer(config, search_config, task, thread_count) if search_config else None
            )
            self.algorithm = self._build_algorithm()
            resources.callback(lambda: self.algorithm.close())
            if checkpoint:
                self._restore(checkpoint)
            else:
                self._load_initial_components()
            # A run that is resumed with its own budget may have none left, and then only needs to finish.
            if not checkpoint or not self.steps or config.minutes != checkpoint["config"]["minutes"]:
                self._validate_time_budget()
            if not resume:
                self._open_directory(resources)  # last, so that invalid input creates no files
            self._write_checkpoint()
            self._directory.save_config(config)
            self._schedule_evaluation()
            self._resources = resources.pop_all()

    @property
    def minutes(self) -> float:
        """The run's wall time, including set-up and the time before it was resumed."""
        return self._previous_minutes + (time.monotonic() - self._start_time_s) / 60

    @property
    def progress(self) -> float:
        """The fraction of the budget that has been used, from 0 at the end of set-up to 1."""
        return self._compute_progress(self.steps, self.minutes)

    @property
    def finished(self) -> bool:
        stop_score = self.config.trials.stop_score
        return (
            self.progress >= 1 or self.algorithm.finished or (stop_score is not None and self.best_score >= stop_score)
        )

    @property
    def is_evaluation_due(self) -> bool:
        overdue = not self.config.steps and (self.minutes - self._evaluation_minutes) * 60 > _MAX_EVALUATION_INTERVAL_S
        return not self._search and (overdue or self.progress >= self._next_evaluation_progress)

    @property
    def loaded(self) -> set[Component]:
        """The components that were loaded or set."""
        return set(self.algorithm.agent.loaded)

    @property
    def host_features(self) -> dict[str, str]:
        """By name, why each feature that runs on the host cannot be traced."""
        return self._evaluator.host_features

    def load(self, part: Component, source: str | os.PathLike[str]) -> None:
        """Load a component from a run directory or, for the actor, a policy. Workers get it at their next sync."""
        self.algorithm.agent.get_component(part)
        self.algorithm.agent.load_component(part, load_component(os.fspath(source), part))

    def set_scaling(self, part: Component, **arrays: Any) -> None:
        """Set and freeze a normalizer's `input_offset`, `input_scale`, `output_offset` or `output_scale`."""
        self.algorithm.agent.freeze_normalizer(part, **arrays)

    def run_iteration(self) -> float | None:
        """Run one iteration. If it ends the gait seed search, return the official score of the best sequence."""
        seed_score, is_first = None, not self.steps
        if not (self._search and self.config.seed_search):
            self._run_training_iteration()
        elif self.progress < (search_fraction := self.config.seed_search.share):
            self.steps += self._search.run_iteration(self.progress / search_fraction)
        else:
            gait_seed, seed_score = self._search.get_best_seed()
            self._finish_search(gait_seed, search_fraction)
        if is_first:  # set-up continues until the first step, which compiles kernels or starts workers
            self._validate_first_iteration()
            self._setup_minutes = self.minutes
            self._schedule_evaluation()
        if (self.minutes - self._checkpoint_minutes) * 60 >= self.config.checkpoint_s:
            self.save_checkpoint(include_replay=time.monotonic() >= self._next_replay_save_s)
        return seed_score

    def evaluate_policy(self) -> Metrics:
        """Evaluate the current actor, save it if it is the best so far, and append a row to the metrics."""
        actor, statistics = self.algorithm.agent.ema_actor, self._recent_statistics
        result = self._evaluator.evaluate_actor(actor)
        if (rank := self._rank_result(result, self.progress)) > self._best_rank:
            save_policy(build_policy(self.config, self._task, actor), self.path / POLICY_FILE, overwrite=True)
            self._best_rank, self.best_score = rank, result.mean
        metric = self.config.trials.metric
        self.metrics.append(
            {
                "minutes": self.minutes,
                "steps": self.steps,
                "updates": self.algorithm.agent.update_count,
                "stage": self.stage,
                "score": result.mean,
                "best_score": self.best_score,
                **({} if metric == "score" else {"metric": self._evaluator.compute_metric(result)}),
                "fall_share": result.falls / len(result.episodes),
                **{f"training_{name}": _get_mean(moments) for name, moments in vars(statistics.summary).items()},
                "loss": _get_mean(statistics.losses),
                "exploration": _get_mean(statistics.exploration),
                "failures": self._failure_count,
            }
        )
        self._recent_statistics = TrainingStatistics()
        self._schedule_evaluation()
        self._directory.save_metrics(self.metrics)
        return self.metrics[-1]

    def load_best_policy(self) -> Policy:
        return load_policy(self.path, self.config.user_terms)

    def save_checkpoint(self, *, include_replay: bool = True) -> None:
        self._write_checkpoint()
        if include_replay:
            self._save_replay_buffers()

    def close(self) -> None:
        with self._resources:
            if self.metrics:
                self._directory.save_curve(self.metrics)

    @property
    def _gpu_index(self) -> int | None:
        return next(self.algorithm.agent.parameters()).device.index

    def _open_directory(self, resources: ExitStack) -> None:
        self._directory = RunDirectory(self.path, resume=self._resumed)
        resources.callback(self._directory.close)

    def _build_algorithm(self) -> Algorithm:
        config = self.config.at_stage(self.stage)
        training_task = build_training_task(self.config, self._task, self._rng, self.stage)
        if config.workers:
            return ParameterServer(config, training_task, len(self._evaluator.layout), self._rng)
        return build_algorithm(config, training_task, self._rng, self._thread_count)

    def _load_initial_components(self) -> None:
        config, agent = self.config, self.algorithm.agent
        if config.load.policy:
            tensors = load_actor_tensors(config.load.policy)
            if len(tensors["scaling.input_offset"]) != agent.actor.observation_size:
                task = build_training_task(config, self._task, self._rng)
                batch = build_policy_env(config, task, config.engine, config.walkers)
                batch.reset(sample_training_seeds(self._rng, config.walkers))
                tensors = transfer_actor_tensors(load_policy(config.load.policy, config.user_terms), batch)
            agent.load_actor(tensors)
        for part in COMPONENTS:
            if source := getattr(config.load, part):
                self.load(part, source)

    def _validate_time_budget(self) -> None:
        if not self.config.steps and self.progress >= 1:
            setup_s = 60 * (self.minutes - self._previous_minutes) + self._uncounted_s
            if setup_s < _MAX_UNCOUNTED_SETUP_S and self.config.minutes > _MIN_MINUTES and not self._resumed:
                self._start_time_s, self._uncounted_s = time.monotonic(), setup_s
                return
            previous = f", and the run had used {self._previous_minutes:.2f} minutes" if self._resumed else ""
            raise InputError(
                f"minutes = {self.config.minutes:g} leaves no time for training: set-up took {setup_s:.1f} s"
                f"{previous}. Increase minutes, or set steps instead"
            )

    def _validate_first_iteration(self) -> None:
        try:
            self._validate_time_budget()
        except InputError:
            if not self._resumed:  # so that the command can be repeated with a larger budget
                self.metrics = []
                self._directory.discard_run()
            raise

    def _finish_search(self, gait_seed: GaitSeed, search_fraction: float) -> None:
        self.config = self.config.model_copy(update={"gait_seed": gait_seed})
        self._search, self._search_fraction, agent_state = None, search_fraction, self.algorithm.agent.state_dict()
        self.algorithm.close()
        self.algorithm = self._build_algorithm()
        self.algorithm.agent.load_state_dict(agent_state)
        self._directory.save_config(self.config)  # first, since a resumed run reads the gait seed from this file
        self._write_checkpoint()
        self._schedule_evaluation()

    def _run_training_iteration(self) -> None:
        stages, score = self.config.stages, self.metrics[-1]["score"] if self.metrics else -math.inf
        if self.stage < len(stages) and stages[self.stage].is_due(self.minutes, self.progress, score):
            self.stage += 1
            task = build_training_task(self.config, self._task, self._rng, self.stage)
            self.algorithm.set_stage(task, self.config.at_stage(self.stage).learner)
        statistics = self.algorithm.run_iteration(
            max(0, self.progress - self._search_fraction) / (1 - self._search_fraction)
        )
        self.algorithm.agent.update_normalizers(statistics.observations, statistics.rewards)
        self._recent_statistics += statistics
        self.steps += statistics.steps
        self._failure_count += statistics.failures

    def _write_checkpoint(self) -> None:
        self._checkpoint_minutes, model_source = self.minutes, get_custom_model_source(self.config, self._task)
        state = {
            "config": self.config.model_dump(mode="json"),
            "source_config": self._source_config and self._source_config.model_dump(mode="json"),
            "model_checksum": self._task.model.checksum,
            "model_source": model_source and torch.frombuffer(bytearray(model_source), dtype=torch.uint8),
            "agent": self.algorithm.agent.state_dict(),
            "algorithm": self.algorithm.state_dict(),
            "random": self._rng.bit_generator.state,
            "torch_random": torch.get_rng_state(),
            "gpu_random": None if self._gpu_index is None else torch.cuda.get_rng_state(self._gpu_index),
            "minutes": self._checkpoint_minutes,
            "setup_minutes": self._setup_minutes,
            "steps": self.steps,
            "stage": self.stage,
            "failures": self._failure_count,
            "metrics": self.metrics,
            "search": self._search.state_dict() if self._search else None,
            "search_fraction": self._search_fraction,
        }
        write_checkpoint(self.path / CHECKPOINT_FILE, state)

    def _save_replay_buffers(self) -> None:
        """A slow save postpones the next one. Off-policy data remains valid when it is older than the checkpoint."""
        start_s = time.monotonic()
        if states := self.algorithm.export_replay_buffers():
            write_replay_buffers(self.path / REPLAY_FILE, states)
        self._next_replay_save_s = start_s + (time.monotonic() - start_s) / _MAX_REPLAY_SAVE_TIME_FRACTION

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        self.algorithm.agent.load_state_dict(checkpoint["agent"])
        if checkpoint["algorithm"]:  # empty if no asynchronous worker had reported yet
            self.algorithm.load_state_dict(checkpoint["algorithm"])
        if (self.path / REPLAY_FILE).exists():
            self.algorithm.load_replay_buffers(read_replay_buffers(self.path / REPLAY_FILE))
        if self._search:
            self._search.load_state_dict(checkpoint["search"])
        torch.set_rng_state(checkpoint["torch_random"])
        if self._gpu_index is not None and checkpoint["gpu_random"] is not None:
            torch.cuda.set_rng_state(checkpoint["gpu_random"], self._gpu_index)
        self._previous_minutes, self._search_fraction = checkpoint["minutes"], checkpoint["search_fraction"]
        self._setup_minutes = checkpoint.get("setup_minutes", 0.0)
        self.steps, self._failure_count, self.metrics = (checkpoint[key] for key in ("steps", "failures", "metrics"))
        if (self.path / POLICY_FILE).exists():  # it can be newer than the checkpoint, so its score is unknown
            result = self._evaluator.evaluate_actor(self.load_best_policy().actor)
            last = self.metrics[-1] if self.metrics else {"steps": 0, "minutes": 0.0}
            progress = self._compute_progress(last["steps"], last["minutes"])
            self._best_rank, self.best_score = self._rank_result(result, progress), result.mean

    def _compute_progress(self, steps: float, minutes: float) -> float:
        if self.config.steps:
            return min(1.0, steps / self.config.steps)
        if minutes >= self.config.minutes:
            return 1.0
        # A large model compiles for minutes, which would otherwise use up the first stage.
        return max(0.0, minutes - self._setup_minutes) / max(self.config.minutes - self._setup_minutes, 1e-9)

    def _rank_result(self, result: RolloutResult, progress: float) -> tuple[float, ...]:
        return (progress >= self.config.trials.select_after_share, *self._evaluator.rank_result(result))

    def _schedule_evaluation(self) -> None:
        evaluation_count = self.config.trials.count
        self._next_evaluation_progress = (math.floor(self.progress * evaluation_count) + 1) / evaluation_count
        self._evaluation_minutes = self.minutes


def _get_mean(moments: RunningMeanVariance) -> float:
    return float(moments.mean) if moments.count else math.nan

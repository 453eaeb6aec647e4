"""Noise-free evaluation from slightly perturbed initial states, which selects a run's best policy."""

import math
from dataclasses import replace

import numpy as np

from locomotion.algorithms.algorithm import sample_training_seeds
from locomotion.errors import InputError, format_close_matches
from locomotion.mdp.features import Feature
from locomotion.mdp.rewards import REWARD_TERMS
from locomotion.mdp.task import Task
from locomotion.policy.evaluation import RolloutResult, run_episodes
from locomotion.policy.networks import Actor
from locomotion.tasks.training_task import RewardWeights, TrainingTaskConfig, make_training_task
from locomotion.training.builder import build_policy_env, build_tensor_env
from locomotion.training.config import Config
from locomotion.training.config_file import load_config


class Evaluator:
    """Every evaluation of a run, resumed or not, uses the same episodes, so that the results are comparable."""

    def __init__(self, config: Config, task: Task, thread_count: int) -> None:
        self._config, self._task, self._metric = config, task, config.trials.metric
        rng = np.random.default_rng([config.seed, 1])
        engine = config.engine if task.model.unsupported else config.trials.engine
        evaluation_task = self._make_evaluation_task(sample_training_seeds(rng, 1)[0])
        batch = build_policy_env(config, evaluation_task, engine, config.trials.episodes, threads=thread_count)
        self._env = build_tensor_env(batch, "cpu" if config.workers else config.device)  # the GPUs are the workers'
        self._seeds = sample_training_seeds(rng, config.trials.episodes)
        self.layout, self.host_features = batch.layout, batch.pipeline.trace_errors

    def evaluate_actor(self, actor: Actor) -> RolloutResult:
        return run_episodes(actor, self._env, self._seeds)

    def compute_metric(self, result: RolloutResult) -> float:
        """Return the mean score, the mean return of the training reward, or a term's mean over the 10 ms steps."""
        if self._metric == "score":
            return result.mean
        total = sum(episode.total_reward for episode in result.episodes)
        return total / (len(result.episodes) if self._metric == "reward" else sum(x.steps for x in result.episodes))

    def rank_result(self, result: RolloutResult) -> tuple[float, ...]:
        """Return a key that is larger for a better policy. A fall lowers a return, but not a term's mean."""
        metric = self.compute_metric(result)
        if self._metric in ("score", "reward"):
            return (metric,)
        is_bonus = self._metric in REWARD_TERMS and REWARD_TERMS[self._metric].is_bonus
        return (sum(episode.steps for episode in result.episodes), metric if is_bonus else -metric)

    def _make_evaluation_task(self, seed: int) -> Task:
        """Return a task whose reward is what the metric sums."""
        config, is_term = self._config, self._metric not in ("score", "reward")
        reward = config.at_stage(len(config.stages)).practice.reward if self._metric != "score" else None
        if is_term:
            self._validate_metric_name()
            cadence = {"steps_per_minute": reward.steps_per_minute} if reward else {}
            reward = RewardWeights.parse({self._metric: 1.0, **cadence}, "trials.metric")
        perturbed = TrainingTaskConfig(start_noise=config.trials.start_noise, pushes_per_s=0, reward=reward)
        task = make_training_task(self._task, perturbed, seed, config.user_terms)
        if is_term:
            weights = {name: 1.0 for name in task.training_rewards or () if name != "score"}
            return replace(task, training_rewards=weights, min_training_reward=-math.inf)
        return task

    def _validate_metric_name(self) -> None:
        features = [term for term in (*self._task.features, *self._config.user_terms) if isinstance(term, Feature)]
        names = ["reward", *REWARD_TERMS, *(name for feature in features for name in feature.names)]
        if self._metric not in names:
            raise InputError(
                f"trials.metric = {self._metric!r} is not 'score', 'reward', a built-in reward term or one of "
                f"`features`; the nearest are {format_close_matches(self._metric, names)}"
            )


def build_validated_task(config: Config) -> Task:
    """Return the config's task. Raises any error about its task, model or features that a run would raise."""
    task = config.task.build_task()
    Evaluator(load_config(config, {"trials.episodes": 1, "device": "cpu"}), task, 1)
    return task

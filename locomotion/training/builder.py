"""Build the environments, the algorithm and the trajectory optimizer that a config describes."""

import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from locomotion.algorithms.algorithm import ActorCritic, AlgorithmOptions, sample_training_seeds
from locomotion.algorithms.config import DDPGConfig, EpochSchedule, SHACConfig, TrajectoryOptimizationConfig
from locomotion.algorithms.ddpg import DDPG
from locomotion.algorithms.ppo import PPO
from locomotion.algorithms.shac import SHAC
from locomotion.algorithms.symmetry import with_symmetric_episodes
from locomotion.algorithms.trajectory_optimization import TrajectoryOptimizer
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.tensor_env import TensorEnv
from locomotion.mdp.actions import get_action_ranges
from locomotion.mdp.features import TermLike
from locomotion.mdp.initial_actions import GaitSeed
from locomotion.mdp.observations.presets import make_observation_transforms
from locomotion.mdp.observations.selection import Select
from locomotion.mdp.task import Task
from locomotion.model.opensim_io import BUNDLED
from locomotion.policy.networks import Actor
from locomotion.policy.policy import Policy
from locomotion.tasks.training_task import TrainingTaskConfig, make_training_task, validate_training_task
from locomotion.training.config import Config
from locomotion.training.config_file import load_config
from locomotion.training.curriculum import resolve_stages

_ALGORITHMS: dict[str, Any] = {"ddpg": DDPG, "ppo": PPO, "shac": SHAC}


def build_training_task(config: Config, task: Task, rng: np.random.Generator, stage: int = 0) -> Task:
    """Every stage's task has the reward terms of all stages, so that they share their fields and compiled code."""
    practices, terms = resolve_stages(config.practice, config.stages, "practice"), config.user_terms
    stage_weights = [validate_training_task(task, practice, terms).training_rewards for practice in practices]
    task = make_training_task(task, practices[stage], sample_training_seeds(rng, 1)[0], terms)
    if any(stage_weights):
        weights = [x or {"score": 1.0} for x in stage_weights]
        unused = dict.fromkeys(sorted({name for x in weights for name in x}), 0.0)
        minimum = task.min_training_reward if task.training_rewards else -math.inf
        task = replace(task, training_rewards={**unused, **weights[stage]}, min_training_reward=minimum)
    return with_symmetric_episodes(task) if config.mirror else task


def build_policy_env(config: Config, task: Task, engine: str, num_envs: int, **options: Any) -> BatchedEnv:
    """Return an environment with the observations, actions and frame skip of the config's policy."""
    processing = config.processing
    transforms = [*make_observation_transforms(processing.observation, task), *processing.steps]
    return BatchedEnv(
        task, transforms, engine, num_envs, frame_skip=processing.frame_skip, normalize_actions=True, **options
    )


def build_policy(config: Config, task: Task, actor: Actor) -> Policy:
    observation = tuple(make_observation_transforms(config.processing.observation, task))
    ranges = get_action_ranges(task.actuators) if task.model.motors else ()
    task_config, source = config.task.with_embedded_inputs(task), get_custom_model_source(config, task)
    return Policy(task_config, observation, config.processing, task.layout, actor, source, ranges)


def get_custom_model_source(config: Config, task: Task) -> bytes | None:
    """Return the content of the `.osim` file, or None for a bundled model."""
    return None if config.task.model.lower() in BUNDLED else task.model.source


def build_algorithm(
    config: Config, training_task: Task, rng: np.random.Generator, thread_count: int
) -> ActorCritic[Any]:
    learner, num_envs, has_epochs = config.learner, config.walkers, False
    if isinstance(learner, DDPGConfig) and isinstance(learner.schedule, EpochSchedule):
        num_envs, has_epochs = min(num_envs, learner.schedule.episodes), True
    batch = build_policy_env(
        *(config, training_task, config.engine, num_envs),
        initial_actions=config.gait_seed,
        differentiable=isinstance(learner, SHACConfig),
        substep_s=config.substep_s,
        threads=thread_count,
    )
    options = AlgorithmOptions(config.device, config.precision, config.mirror, thread_count, config.processing.on_off)
    env = build_tensor_env(batch, "cpu" if has_epochs else config.device)  # an epoch's episodes are counted on the host
    return _ALGORITHMS[learner.name](env, learner, options, rng)


def build_tensor_env(batch: BatchedEnv, device: str) -> TensorEnv:
    """OpenSim, and features that cannot be traced, run only on the CPU."""
    return TensorEnv(batch, device if batch.engine_name == "fast" and not batch.pipeline.trace_errors else "cpu")


def build_trajectory_optimizer(
    config: Config, search: TrajectoryOptimizationConfig, task: Task, thread_count: int
) -> TrajectoryOptimizer:
    exact = TrainingTaskConfig(start_noise=0, pushes_per_s=0, reward=search.reward)
    batch = BatchedEnv(
        make_training_task(task, exact, 0, config.user_terms),
        [Select(names=(f"{task.model.pelvis}.pos.y",))],
        *("fast", search.candidates),
        frame_skip=config.processing.frame_skip,
        differentiable=True,
        substep_s=config.substep_s,
        threads=thread_count,
    )
    return TrajectoryOptimizer(TensorEnv(batch), search, np.random.default_rng([config.seed, 2]))


def get_search_config(config: Config, task: Task) -> TrajectoryOptimizationConfig | None:
    """Return None if the run skips the search: it has a seed or a policy, has no gradients, or is too short."""
    if not (search := config.seed_search):
        return None
    is_initialized = config.gait_seed or config.load.policy or config.load.actor_weights
    is_differentiable = config.engine == "fast" and not task.model.unsupported
    is_long_enough = config.steps >= search.from_steps if config.steps else config.minutes >= search.from_minutes
    return search if is_differentiable and is_long_enough and not is_initialized else None


def optimise_gait_seed(
    config: str | os.PathLike[str] | Config = "prosthetics-record",
    *,
    minutes: float = 1.0,
    overrides: Mapping[str, Any] | None = None,
    features: Iterable[TermLike] = (),
) -> tuple[GaitSeed, float]:
    """Return the seed that a config's search finds in this time, and the score of its whole sequence."""
    start_time_s = time.monotonic()
    config = load_config(config, {**(overrides or {}), "minutes": minutes}).with_features(features)
    search = config.seed_search or TrajectoryOptimizationConfig()
    optimizer = build_trajectory_optimizer(config, search, config.task.build_task(), config.threads or get_cpu_count())
    while (progress := (time.monotonic() - start_time_s) / 60 / minutes) < 1:
        optimizer.run_iteration(progress)
    return optimizer.get_best_seed()

"""Stable-Baselines3's PPO on the batch, features, reward and curriculum that a PPO config trains on."""

import math
import time
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers.vector import TransformAction
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from locomotion.algorithms.algorithm import sample_training_seeds
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.envs.gymnasium_env import LocomotionVectorEnv
from locomotion.envs.stable_baselines import StableBaselinesVecEnv
from locomotion.policy.networks import LEAKY_SLOPE
from locomotion.training.builder import build_policy_env, build_training_task
from locomotion.training.evaluation import Evaluator


def make_vec_env(config, task, rng):
    """Its actions are from -1 to 1, as that library advises."""
    training_task = build_training_task(config, task, rng)
    batch = build_policy_env(config, training_task, "fast", config.walkers, substep_s=config.substep_s)
    action_space = Box(-1, 1, (len(task.actuators),))
    envs = TransformAction(LocomotionVectorEnv(batch), lambda x: (x + 1) / 2, single_action_space=action_space)
    return StableBaselinesVecEnv(envs)


class EvaluationCallback(BaseCallback):
    """The evaluations and stages of a native run, at the same times. Their time counts in the budget there too."""

    def __init__(self, config, task, rng, start_time_s, timeout_s):
        super().__init__()
        self.config, self.task, self.rng, self.start_time_s = config, task, rng, start_time_s
        self.max_progress = min(1, timeout_s / 60 / config.minutes)
        self.evaluator = Evaluator(config, task, get_cpu_count())
        self.stage, self.evaluation_count, self.score = 0, 0, -math.inf

    @property
    def progress(self):
        return (time.monotonic() - self.start_time_s) / 60 / self.config.minutes

    def act(self, observations):
        normalized = self.training_env.normalize_obs(observations.numpy())
        return torch.from_numpy((self.model.predict(normalized, deterministic=True)[0] + 1) / 2)

    def _on_step(self):
        config, progress = self.config, self.progress
        if progress * config.trials.count >= self.evaluation_count + 1:
            self.evaluation_count, self.score = (
                self.evaluation_count + 1,
                self.evaluator.evaluate_actor(SimpleNamespace(act=self.act)).mean,
            )
        if self.stage < len(config.stages) and config.stages[self.stage].is_due(0, progress, self.score):
            self.stage += 1
            training_task = build_training_task(config, self.task, self.rng, self.stage)
            self.training_env.get_attr("batch", 0)[0].set_task(training_task)
        return self.score < config.trials.stop_score and progress < self.max_progress


def train(config, timeout_s):
    """Use the config's hyperparameters. Return the minutes and the steps used, and the last evaluation's score."""
    start_time_s, task, learner = time.monotonic(), config.task.build_task(), config.learner
    torch.set_num_threads(get_cpu_count())
    rng = np.random.default_rng(config.seed)
    callback = EvaluationCallback(config, task, rng, start_time_s, timeout_s)
    model = PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(config, task, rng), clip_obs=5, gamma=learner.discount),
        learning_rate=lambda _: learner.actor_rate * max(1 - callback.progress, learner.final_rate_share),
        n_steps=learner.horizon,
        batch_size=learner.batch_size,
        n_epochs=learner.epochs,
        gamma=learner.discount,
        gae_lambda=learner.trace_decay,
        clip_range=learner.clip,
        max_grad_norm=learner.max_gradient_norm,
        policy_kwargs={
            "net_arch": {"pi": list(learner.actor.hidden), "vf": list(learner.critic.hidden)},
            "activation_fn": lambda: torch.nn.LeakyReLU(LEAKY_SLOPE),
            "log_std_init": math.log(2 * learner.initial_deviation),
        },
        seed=config.seed,
        device="cpu",
    )
    model.get_env().seed(sample_training_seeds(rng, 1)[0])
    model.learn(10**12, callback=callback)
    return callback.progress * config.minutes, model.num_timesteps * config.processing.frame_skip, callback.score

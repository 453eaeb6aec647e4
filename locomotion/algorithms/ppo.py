"""Proximal policy optimization (Schulman and others, 2017)."""

import math
import operator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from locomotion.algorithms.agent import Agent
from locomotion.algorithms.algorithm import ActorCritic, AlgorithmOptions, Iteration, TrainingStatistics
from locomotion.algorithms.config import PPOConfig
from locomotion.algorithms.cuda_graph import find_indices
from locomotion.algorithms.value_function import (
    compute_gae,
    iterate_minibatches,
    normalize_inputs,
    sample_minibatch_indices,
    update_critic,
)
from locomotion.envs.tensor_env import TensorEnv
from locomotion.policy.distributions import Bernoulli, Gaussian, make_distribution
from locomotion.policy.networks import Actor, CriticEnsemble, Head
from locomotion.policy.rollout import Transition, stack_transitions

_STATISTICS_INTERVAL = 8


class RolloutBatch(NamedTuple):
    """Each tensor has the samples on its first axis."""

    observations: Tensor
    actions: Tensor
    old_log_prob: Tensor
    advantages: Tensor
    returns: Tensor


def compute_clipped_loss(log_prob: Tensor, old_log_prob: Tensor, advantages: Tensor, clip_range: float) -> Tensor:
    """Return a loss with the gradient of the negated clipped objective, in a third of the operations."""
    with torch.no_grad():
        ratios = (log_prob - old_log_prob).exp_()
        is_clipped = (ratios - 1).mul_(advantages.sign()) > clip_range
        weights = (ratios * advantages).masked_fill_(is_clipped, 0).div_(-len(advantages))
    return torch.dot(weights, log_prob)


def make_ppo_agent(
    observation_size: int, action_size: int, config: PPOConfig, *, binary_actions: bool = False
) -> Agent:
    head: Head = "gaussian" if config.deviations == "learned" else "gaussian_with_deviations"
    actor = Actor(observation_size, action_size, config.actor, "bernoulli" if binary_actions else head)
    if not binary_actions:
        is_learned = head == "gaussian"
        log_std = actor.weights.get_parameter("log_deviations") if is_learned else actor.weights.last.bias[action_size:]
        torch.nn.init.constant_(log_std, math.log(config.initial_deviation))
    return Agent(actor, CriticEnsemble(observation_size, config.critic, 1), config.discount, use_ema=False)


class PPO(ActorCritic[PPOConfig]):
    """On the CPU, an iteration is one step of every environment, and every `horizon`-th one also updates.

    On a GPU, it is a whole rollout with its update.
    """

    def __init__(self, env: TensorEnv, config: PPOConfig, options: AlgorithmOptions, rng: np.random.Generator) -> None:
        torch.set_num_threads(max(1, options.thread_count // 2))  # for each of the two networks
        agent = make_ppo_agent(len(env.layout), len(env.batch.actions), config, binary_actions=options.binary_actions)
        super().__init__(env, agent, config, options, rng)
        self._pool = ThreadPoolExecutor(min(options.thread_count, 2), "locomotion-ppo")
        # A CUDA graph captures only its own thread's stream.
        self._map: Any = self._pool.map if env.device.type == "cpu" else map
        self._rollout: list[tuple[Transition, Tensor, Tensor]] = []
        """For each step: the transition with the sampled actions, their log-probabilities, and the symmetric mask."""

    def run_iteration(self, progress: float) -> TrainingStatistics:
        if self.env.device.type == "cpu" and len(self._rollout) < self.config.horizon - 1:
            self._collect_step()
            return self._summarize(Iteration(self.collector.pop_records()))
        self.anneal_learning_rates(progress)
        is_learning = self.agent.has_statistics
        statistics = self._run_captured(partial(self.iterate, is_learning=is_learning), is_learning=is_learning)
        self.agent.update_count += statistics.losses.count
        return statistics

    def close(self) -> None:
        self._pool.shutdown()  # so that no thread continues after an error in the other

    def iterate(self, *, is_learning: bool) -> Iteration:
        """Complete the rollout, and update. The normalizer is part of the policy, so it changes only after that."""
        if self.env.device.type != "cpu":
            self.collector.observations = self.env.detach()  # from the address at which a CUDA graph left them
        distribution = self._collect_step()
        while len(self._rollout) < self.config.horizon:
            self._collect_step()
        batch = self.build_batch() if is_learning else None
        losses = self.update(batch) if batch and len(batch.returns) else []
        sample, self._rollout = stack_transitions([step[0] for step in self._rollout[::_STATISTICS_INTERVAL]]), []
        return Iteration(self.collector.pop_records(), sample, losses, distribution.compute_mean_std())

    @torch.no_grad()
    def _collect_step(self) -> Gaussian | Bernoulli:
        observations = self.agent.actor.scaling.normalize_input(self.collector.observations.to(self.device))
        distribution = self._get_distribution(observations)
        actions = distribution.sample()
        log_prob, actions = distribution.log_prob(actions).to(self.env.device), actions.to(self.env.device)
        transition = self.collector.step(actions)
        self._rollout.append((transition._replace(actions=actions), log_prob, self._find_symmetric_envs()))
        return distribution

    def build_batch(self) -> RolloutBatch:
        transitions, log_prob, symmetric = zip(*self._rollout, strict=True)
        rollout, config = stack_transitions(transitions), self.config
        # Consecutive passes find the critic in the CPU's cache, which passes between steps would not.
        values = torch.stack(
            list(self._map(self._compute_values, [*rollout.observations, self.collector.observations]))
        )
        advantages = compute_gae(
            rollout.rewards, values, rollout.terminated, rollout.truncated, config.discount, config.trace_decay
        )
        columns = (rollout.observations, rollout.actions, torch.stack(log_prob), advantages, advantages + values[:-1])

        def select_samples(mask: Tensor) -> RolloutBatch:
            indices = find_indices(mask)
            return RolloutBatch(*(column.flatten(0, 1).index_select(0, indices).to(self.device) for column in columns))

        # Where an initial action replaced the sampled one, neither the advantage nor the return is the policy's.
        is_on_policy = rollout.valid & ~rollout.action_overridden
        batch = select_samples(is_on_policy)
        if self.symmetry:
            mirrored = select_samples(is_on_policy & torch.stack(symmetric))
            mirrored = mirrored._replace(
                observations=self.symmetry.mirror_observations(mirrored.observations),
                actions=self.symmetry.mirror_actions(mirrored.actions),
            )
            batch = RolloutBatch(*map(torch.cat, zip(batch, mirrored, strict=True)))
        return batch

    def update(self, batch: RolloutBatch) -> list[Tensor]:
        """Run several epochs of minibatches, and return the critic's losses.

        The two networks share nothing, so they learn concurrently. That is faster than parallelizing each operation.
        """
        config, critics = self.config, self.agent.critics
        indices = sample_minibatch_indices(len(batch.returns), config.batch_size, config.epochs, self.device)
        critic_arguments = (self.critic_optimizer, indices, batch.observations, batch.returns, self._bfloat16)
        updates = [partial(self._update_actor, indices, batch), partial(update_critic, critics, *critic_arguments)]
        return list(self._map(operator.call, updates))[1]

    def _update_actor(self, minibatch_indices: Tensor, batch: RolloutBatch) -> None:
        config, all_inputs = self.config, normalize_inputs(self.agent.actor, batch.observations, self._bfloat16)
        normalized_advantages = (batch.advantages - batch.advantages.mean()) / (
            batch.advantages.std(correction=0) + 1e-8
        )
        minibatches = iterate_minibatches(
            minibatch_indices, all_inputs, batch.actions, batch.old_log_prob, normalized_advantages
        )
        for inputs, actions, old_log_prob, advantages in minibatches:
            distribution = self._get_distribution(inputs)
            loss = compute_clipped_loss(distribution.log_prob(actions), old_log_prob, advantages, config.clip)
            loss = loss.add(distribution.compute_bounds_loss(), alpha=config.bound_pull)
            if config.entropy_weight:
                loss = loss - config.entropy_weight * distribution.entropy().mean()
            self.actor_optimizer.minimize(loss, config.max_gradient_norm)

    @torch.no_grad()
    def _compute_values(self, observations: Tensor) -> Tensor:
        critics = self.agent.critics
        inputs = critics.scaling.normalize_input(observations.to(self.device))
        return critics.scaling.denormalize_output(critics(inputs, bfloat16=self._bfloat16)[0]).to(self.env.device)

    def _get_distribution(self, normalized_observations: Tensor) -> Gaussian | Bernoulli:
        actor = self.agent.actor
        return make_distribution(actor, actor.weights(normalized_observations, bfloat16=self._bfloat16))

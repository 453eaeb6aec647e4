"""Short-horizon actor-critic (Xu and others, 2022): the actor follows gradients through the simulation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from locomotion.algorithms.agent import Agent, get_float_state_tensors
from locomotion.algorithms.algorithm import (
    ActorCritic,
    AlgorithmOptions,
    Iteration,
    TrainingStatistics,
    interpolate_to_final,
)
from locomotion.algorithms.config import SHACConfig
from locomotion.algorithms.cuda_graph import find_indices
from locomotion.algorithms.value_function import compute_gae, sample_minibatch_indices, update_critic
from locomotion.envs.tensor_env import TensorEnv
from locomotion.model.description import Muscle
from locomotion.policy.networks import Actor, CriticEnsemble
from locomotion.policy.rollout import Transition, stack_transitions

_MAX_INITIAL_EXCITATION_SUM = 12.0  # with more, co-contraction locks the joints


@dataclass
class GradientClipper:
    """An impact can give one environment a huge gradient, so none may exceed a multiple of the median."""

    limit: Tensor = field(default_factory=lambda: torch.ones(()))
    """The latest limit on the norm. It stays as it is at a step in which no action is the actor's."""

    def clip(
        self, state_gradients: Tensor, output_gradients: Tensor, step: "RolloutStep", config: SHACConfig
    ) -> tuple[Tensor, Tensor]:
        """Where an initial action sequence acted, behavior cloning replaces the gradient of the actor's outputs."""
        norms = output_gradients.norm(dim=1)
        is_usable = step.valid & ~step.action_overridden & (norms + state_gradients.sum(1)).isfinite()
        limit = config.slope_limit * norms.where(is_usable, torch.nan).nanmedian(0).values
        self.limit.copy_(self.limit.where(limit.isnan(), limit))
        scales = torch.where(norms > self.limit, self.limit / norms, 1.0)[:, None]
        state_gradients = (state_gradients * (scales * step.trace_weights)).where(is_usable[:, None], 0.0)
        output_gradients = (output_gradients * scales).where(is_usable[:, None], 0.0)
        if step.imitation_residuals is not None:
            imitation_gradients = step.imitation_residuals * (config.imitation * self.limit)
            output_gradients = imitation_gradients.where(step.action_overridden[:, None], output_gradients)
        return state_gradients, output_gradients


@dataclass
class RolloutStep:
    """What the backward pass needs of one action. It is completed after the environment's step."""

    trace_weights: Tensor
    """Shape (num_envs, 1): the weight of this step's return in the previous step's."""
    valid: Tensor = field(init=False)
    action_overridden: Tensor = field(init=False)
    imitation_residuals: Tensor | None = None
    """The outputs that would give the applied action, minus the actor's. None without initial actions."""


class _ClipInBackward(torch.autograd.Function):
    """The identity on a step's state and actor outputs, whose backward pass calls `clip` on their gradients."""

    @staticmethod
    def forward(context: Any, state: Tensor, outputs: Tensor, clip: Callable[..., tuple[Tensor, Tensor]]) -> Any:
        context.clip = clip
        return state.view_as(state), outputs.view_as(outputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        return *context.clip(*gradients), None


class SHAC(ActorCritic[SHACConfig]):
    """An iteration is one horizon and one update. The actor is float32, since gradients pass through it many times."""

    def __init__(self, env: TensorEnv, config: SHACConfig, options: AlgorithmOptions, rng: np.random.Generator) -> None:
        torch.set_num_threads(1)  # its matrix multiplications are too small to parallelize
        actor = Actor(len(env.layout), len(env.batch.actions), config.actor)
        actor.scaling.output_offset += config.min_action / 2
        actor.scaling.output_scale -= config.min_action / 2
        is_muscle = torch.tensor([isinstance(actuator, Muscle) for actuator in env.batch.task.actuators])
        initial_action = config.initial_action or _MAX_INITIAL_EXCITATION_SUM / max(int(is_muscle.sum()), 24)
        actor.weights.last.bias.data[is_muscle] = math.atanh(2 * initial_action - 1)
        agent = Agent(actor, CriticEnsemble(len(env.layout), config.critic, 1), config.discount, use_ema=True)
        super().__init__(env, agent, config, options, rng)
        self._online_tensors, self._ema_tensors = map(get_float_state_tensors, (agent.actor, agent.ema_actor))
        self._clipper = GradientClipper(torch.ones((), device=env.device))
        self._noise_std = torch.zeros((), device=env.device)

    def run_iteration(self, progress: float) -> TrainingStatistics:
        self._noise_std.fill_(self.config.noise * interpolate_to_final(self.config.final_noise_share, progress))
        self.anneal_learning_rates(progress)
        is_learning = self.agent.has_statistics
        statistics = self._run_captured(partial(self.iterate, is_learning=is_learning), is_learning=is_learning)
        self.agent.update_count += bool(statistics.losses.count)
        return statistics

    def iterate(self, *, is_learning: bool) -> Iteration:
        config, agent, device = self.config, self.agent, self.device
        rollout, outputs, symmetric = self.collect_rollout(self._noise_std)
        iteration = Iteration(self.collector.pop_records(), Transition(*(column[0].detach() for column in rollout)))
        if not (is_learning and len(rows := find_indices(rollout.valid))):
            return iteration
        gradients, values = self.compute_gradients(rollout, outputs)
        advantages = compute_gae(
            rollout.rewards.detach(), values, rollout.terminated, rollout.truncated, config.discount, config.trace_decay
        )
        columns = (rollout.observations.detach(), gradients, advantages + values[:-1], symmetric)
        observations, gradients, returns, symmetric = (
            x.flatten(0, 1).index_select(0, rows).to(device) for x in columns
        )
        symmetric_indices = find_indices(symmetric)
        self._update_actor(observations, gradients, symmetric_indices)

        if self.symmetry:  # every other sample, which adds no time to the critic's update
            rows = 2 * find_indices(symmetric[::2])
            observations.index_copy_(0, rows, self.symmetry.mirror_observations(observations[rows]))
        indices = sample_minibatch_indices(len(returns), config.batch_size, config.epochs, device)
        losses = update_critic(agent.critics, self.critic_optimizer, indices, observations, returns, self._bfloat16)
        derivatives = agent.actor.scaling.output_scale.to(self.env.device) * (1 - outputs[0].detach().tanh() ** 2)
        return iteration._replace(losses=losses, action_std=self._noise_std * derivatives.mean())

    def collect_rollout(self, noise_std: Tensor | float) -> tuple[Transition, Sequence[Tensor], Tensor]:
        """Return the stacked transitions, each step's actor outputs and the symmetric masks, with their autograd graph.

        Noise is added before tanh, so that it is small where a muscle is nearly off: 0.01 there moves a swinging leg.
        """
        config, actor, env, collector = self.config, self.agent.actor, self.env, self.collector
        collector.observations, trace_weights, steps = env.detach(), torch.zeros(env.num_envs, 1, device=env.device), []
        offset, scale = actor.scaling.output_offset.to(env.device), actor.scaling.output_scale.to(env.device)
        for noise in noise_std * torch.randn(config.horizon, env.num_envs, actor.action_size, device=env.device):
            observations = collector.observations.detach().lerp(collector.observations, trace_weights)
            outputs, step = actor(observations.to(self.device)).to(env.device), RolloutStep(trace_weights)
            clip = partial(self._clipper.clip, step=step, config=config)
            env.state, clipped_outputs = _ClipInBackward.apply(env.state, outputs, clip)
            transition = collector.step(torch.addcmul(offset, scale, (clipped_outputs + noise).tanh()))
            step.valid, step.action_overridden = transition.valid, transition.action_overridden
            if env.batch.action.initial_actions:
                step.imitation_residuals = (
                    actor.invert_mode(transition.actions.to(self.device)).to(env.device) - outputs.detach()
                )
            trace_weights = self._compute_trace_weights(transition)[:, None]
            steps.append((transition, outputs, self._find_symmetric_envs()))
        transitions, all_outputs, symmetric = zip(*steps, strict=True)
        return stack_transitions(transitions), all_outputs, torch.stack(symmetric)

    def compute_gradients(self, rollout: Transition, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the clipped gradient of each action's lambda-return for the actor's outputs, and the values.

        What follows an action is valued partly by the later steps, and partly by the critic, which anticipates falls.
        """
        critics, observations = self.agent.critics, torch.cat([rollout.observations, self.collector.observations[None]])
        inputs = critics.scaling.normalize_input(observations.to(self.device)).flatten(0, 1)
        values = (
            critics.scaling.denormalize_output(critics(inputs)[0]).to(self.env.device).view(observations.shape[:-1])
        )
        bootstrap_weights = self.config.discount * ~rollout.terminated
        bootstrap_weights[:-1] -= self._compute_trace_weights(rollout)[:-1]
        objective = (rollout.rewards + bootstrap_weights * values[1:]).sum()
        return torch.stack(list(self._differentiate(objective, outputs))), values.detach()

    def _differentiate(self, objective: Tensor, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return torch.autograd.grad(objective, outputs)

    def _compute_trace_weights(self, transition: Transition) -> Tensor:
        return self.config.discount * self.config.slope_decay * ~(transition.terminated | transition.truncated)

    def _update_actor(self, observations: Tensor, gradients: Tensor, symmetric_indices: Tensor) -> None:
        """A second, batched pass keeps the gradients of the regularizers out of the simulation."""
        config, actor = self.config, self.agent.actor
        outputs = actor(observations)
        loss = config.output_pull * outputs.square().mean() - (outputs * gradients).mean()
        if self.symmetry and len(symmetric_indices):
            mirrored = actor(self.symmetry.mirror_observations(observations[symmetric_indices]))
            symmetry_loss = mse_loss(self.symmetry.mirror_actions(mirrored, 0.0), outputs[symmetric_indices])
            loss = loss + config.mirror_pull * symmetry_loss
        self.actor_optimizer.minimize(loss)
        torch._foreach_lerp_(self._ema_tensors, self._online_tensors, config.average_share)

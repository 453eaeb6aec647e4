"""Deep deterministic policy gradient (Lillicrap and others, 2015), with n-step returns and batch normalization."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from locomotion.algorithms.agent import Agent, get_float_state_tensors, make_target_network
from locomotion.algorithms.algorithm import (
    ActorCritic,
    AlgorithmOptions,
    Iteration,
    ReplayState,
    TrainingStatistics,
    interpolate_to_final,
)
from locomotion.algorithms.config import DDPGConfig, EpochSchedule, StepSchedule
from locomotion.algorithms.cuda_graph import find_indices
from locomotion.algorithms.replay import DemonstrationBuffer, ReplayBatch, ReplayBuffer
from locomotion.envs.tensor_env import TensorEnv
from locomotion.policy.networks import Actor, CriticEnsemble
from locomotion.policy.rollout import list_episodes
from locomotion.policy.summary import RunningMeanVariance

_STATISTICS_INTERVAL = 8
_RECENT_EPISODE_COUNT = 100
_MAX_UPDATES_PER_ITERATION = 10
_MIN_CAPTURED_STEP_COUNT, _MAX_CAPTURED_UPDATE_COUNT = 8, 256


def make_ddpg_agent(observation_size: int, action_size: int, config: DDPGConfig) -> Agent:
    critics = CriticEnsemble(observation_size + action_size, config.critic, config.critics)
    return Agent(Actor(observation_size, action_size, config.actor), critics, config.discount, use_ema=True)


class DDPG(ActorCritic[DDPGConfig]):
    """The agent's EMA actor is the target actor."""

    def __init__(self, env: TensorEnv, config: DDPGConfig, options: AlgorithmOptions, rng: np.random.Generator) -> None:
        sizes, num_envs = (len(env.layout), len(env.batch.actions)), env.num_envs
        super().__init__(env, make_ddpg_agent(*sizes, config), config, options, rng)
        self.target_critics: CriticEnsemble = make_target_network(self.agent.critics)
        self._online_tensors = get_float_state_tensors(self.agent.actor, self.agent.critics)
        self._target_tensors = get_float_state_tensors(self.agent.ema_actor, self.target_critics)
        self.target_weights_version = self.agent.weights_version

        self.replay = ReplayBuffer(config.replay_size, num_envs, *sizes, config.n_step, config.discount, env.device)
        initial_actions = env.batch.action.initial_actions
        has_demonstrations = initial_actions and initial_actions.excitations
        self._demonstrations = DemonstrationBuffer(*sizes, env.device) if has_demonstrations else None
        # The midpoints of equal intervals of the range, so that a single environment gets the middle.
        self._exploration_std = torch.linspace(*config.noise, 2 * num_envs + 1, device=env.device)[1::2, None]
        self._exploration_std[torch.randperm(num_envs)[: int(config.quiet_walkers * num_envs)]] = 0
        self._noise_scale, self._collected_step_count = torch.ones((), device=env.device), 0

        self.schedule_state = {"episodes": 0, "epochs": 0, "updates_due": 0}
        self._recent_scores: deque[float] = deque(maxlen=_RECENT_EPISODE_COUNT)
        self._replay_episode_count = 0
        """The number of episodes since the replay buffer was empty. A run that resumes without it warms up again."""
        self._epoch_statistics: TrainingStatistics | None = None
        self._remaining_epoch_episodes = 0

    def run_iteration(self, progress: float) -> TrainingStatistics:
        self.anneal(progress)
        if self.target_weights_version != self.agent.weights_version:  # weights were loaded
            self._update_targets(1.0)
            self.target_weights_version = self.agent.weights_version
        schedule = self.config.schedule
        return (
            self._run_step_schedule(schedule)
            if isinstance(schedule, StepSchedule)
            else self._run_epoch_schedule(schedule)
        )

    def anneal(self, progress: float) -> None:
        self.anneal_learning_rates(progress)
        self._noise_scale.fill_(interpolate_to_final(self.config.final_noise_share, progress))

    def update(self, batch: ReplayBatch, demonstrations: Sequence[Tensor] = ()) -> Tensor:
        """Return the critics' loss."""
        agent, config = self.agent, self.config
        batch = ReplayBatch(*(tensor.to(self.device) for tensor in batch))
        loss = self._update_critics(batch)
        agent.update_count += 1
        if agent.update_count % config.actor_delay == 0:
            self._update_actor(batch.observations, demonstrations)
        if agent.update_count % config.target_interval == 0:
            self._update_targets(config.target_share)
        return loss

    def iterate(self, step_count: int, update_count: int, *, imitates: bool) -> Iteration:
        """Collect `step_count` steps, with `update_count` updates after each."""
        collector, std, losses = self.collector, self._exploration_std * self._noise_scale, []
        collector.observations = self.env.detach()
        for _ in range(step_count):
            actions = self.agent.actor.act(collector.observations)
            transition = collector.step(torch.addcmul(actions, torch.randn_like(actions), std).clamp_(0, 1))
            self.replay.add(transition, self._find_symmetric_envs())
            if self._demonstrations:
                self._demonstrations.add(transition)
            losses += self._run_updates(update_count, imitates=imitates)
        return Iteration(collector.pop_records(), transition, losses, std.mean())

    def sample_batch(self) -> ReplayBatch:
        indices = self.replay.sample_indices(self.config.batch_size)
        batch = self.replay.get_batch(indices)
        if self.symmetry:  # half of the symmetric transitions, which is equivalent to storing each of them twice
            rows = 2 * find_indices(self.replay.is_symmetric(indices[::2]))
            for observations in (batch.observations, batch.next_observations):
                observations.index_copy_(0, rows, self.symmetry.mirror_observations(observations.index_select(0, rows)))
            batch.actions.index_copy_(0, rows, self.symmetry.mirror_actions(batch.actions.index_select(0, rows)))
        return batch

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "target_critics": {name: tensor.cpu() for name, tensor in self.target_critics.weights.state_dict().items()},
            "schedule_state": self.schedule_state,
            "recent_scores": list(self._recent_scores),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.target_critics.weights.load_state_dict(state["target_critics"])
        self.target_weights_version, self.schedule_state = self.agent.weights_version, state["schedule_state"]
        self._recent_scores.extend(state["recent_scores"])

    def export_replay_buffers(self) -> dict[int, ReplayState]:
        state = self.replay.state_dict() | {"episode_count": np.array(self._replay_episode_count)}
        demonstrations = self._demonstrations.state_dict() if self._demonstrations else {}
        return {0: state | demonstrations} if self.replay.step_count else {}

    def load_replay_buffers(self, states: dict[int, ReplayState]) -> None:
        if state := states.get(0):
            self.replay.load_state_dict(state)
            self._replay_episode_count = int(state["episode_count"])
            if self._demonstrations:
                self._demonstrations.load_state_dict(state)

    def _run_step_schedule(self, schedule: StepSchedule) -> TrainingStatistics:
        is_learning = self._replay_episode_count >= schedule.warm_up_episodes and self._can_update()
        step_count = self._count_captured_steps(schedule.updates) if is_learning else None
        update_count, first_update = schedule.updates * is_learning, self.agent.update_count
        iterate = partial(self.iterate, step_count or 1, update_count, imitates=self._has_demonstrations())
        statistics = self._run_captured(iterate, is_learning=step_count is not None)
        self.agent.update_count = first_update + statistics.losses.count  # a graph's replay runs no Python
        if schedule.stop_score is not None and len(self._recent_scores) == _RECENT_EPISODE_COUNT:
            self.finished = sum(self._recent_scores) / _RECENT_EPISODE_COUNT > schedule.stop_score
        return statistics

    def _run_epoch_schedule(self, schedule: EpochSchedule) -> TrainingStatistics:
        state, batch = self.schedule_state, self.env.batch
        if self._epoch_statistics is None:
            if state["updates_due"] and self._can_update():
                update_count = min(state["updates_due"], _MAX_UPDATES_PER_ITERATION)
                state["updates_due"] -= update_count
                losses = self._run_updates(update_count, imitates=self._has_demonstrations())
                self._synchronize_optimizers()
                return TrainingStatistics(losses=RunningMeanVariance.from_samples(torch.stack(losses)))
            self._epoch_statistics = TrainingStatistics()
            self._remaining_epoch_episodes = schedule.episodes - int((batch.done == 0).sum())
        env_ids = batch.done.nonzero()[0][: self._remaining_epoch_episodes]
        batch.remaining_resets[:], batch.remaining_resets[env_ids] = 0, 1
        self._remaining_epoch_episodes -= len(env_ids)
        statistics = self._summarize(self.iterate(1, 0, imitates=False))
        epoch = self._epoch_statistics = self._epoch_statistics + statistics
        if self._remaining_epoch_episodes or not batch.done.all():
            # The normalizer is part of the policy, so it changes only between epochs.
            return replace(statistics, observations=RunningMeanVariance(), rewards=RunningMeanVariance())
        self._epoch_statistics = None
        state["epochs"] += 1
        state["updates_due"] = schedule.updates * (state["epochs"] > schedule.warm_up_epochs)
        self.finished = schedule.stop_score is not None and epoch.summary.episode_return.mean > schedule.stop_score
        return replace(statistics, observations=epoch.observations, rewards=epoch.rewards)

    def _count_captured_steps(self, update_count: int) -> int | None:
        """Return the steps in a CUDA graph, or None for no graph. It must span whole cycles of the delayed updates."""
        config = self.config
        cycle = math.lcm(config.actor_delay * config.critics, config.target_interval, update_count) // update_count
        step_count = cycle * math.ceil(_MIN_CAPTURED_STEP_COUNT / cycle / update_count)
        is_repeatable = config.critics <= 2 and step_count * update_count <= _MAX_CAPTURED_UPDATE_COUNT
        return step_count if self.env.device.type == "cuda" and is_repeatable else None

    def _summarize(self, iteration: Iteration) -> TrainingStatistics:
        completed_scores, step_count = list_episodes(iteration.records)[0], iteration.records.shape[1]
        self._replay_episode_count += len(completed_scores)
        self.schedule_state["episodes"] += len(completed_scores)
        self._recent_scores.extend(completed_scores.tolist())
        is_sampled = self._collected_step_count % _STATISTICS_INTERVAL < step_count
        self._collected_step_count += step_count
        return super()._summarize(iteration if is_sampled else iteration._replace(normalizer_sample=None))

    def _has_demonstrations(self) -> bool:
        return bool(self._demonstrations and self._demonstrations.count)

    def _can_update(self) -> bool:
        min_size = max(1, min(self.config.batch_size, self.replay.capacity // 8))
        return self.replay.size >= min_size and self.agent.has_statistics

    def _run_updates(self, count: int, *, imitates: bool) -> list[Tensor]:
        demonstrations = self._demonstrations.sample() if self._demonstrations and imitates and count else ()
        return [self.update(self.sample_batch(), demonstrations) for _ in range(count)]

    def _update_critics(self, batch: ReplayBatch) -> Tensor:
        config, critics, target_actor, size = self.config, self.agent.critics, self.agent.ema_actor, len(batch.returns)
        with torch.no_grad():
            noise = torch.randn_like(batch.actions) * (config.target_smoothing * self._noise_scale)
            next_outputs = target_actor(batch.next_observations, bfloat16=self._bfloat16)
            actions = torch.cat([batch.actions, (target_actor.compute_mode(next_outputs) + noise).clamp(0, 1)])
            observations = torch.cat([batch.observations, batch.next_observations])
            inputs = critics.scaling.normalize_input(torch.cat([observations, actions], 1))
            # With batch normalization both halves form one batch, so that they share its statistics.
            current_inputs, next_inputs = inputs.split(size) if config.critic.batch_norm == "none" else (inputs, inputs)
            target_pair = [self.target_critics.weights[index] for index in torch.randperm(config.critics)[:2].tolist()]
            next_values = torch.stack(
                [critic(next_inputs, bfloat16=self._bfloat16)[-size:, 0] for critic in target_pair]
            )
            bootstrap = batch.discounts * critics.scaling.denormalize_output(next_values.amin(0))
            targets = critics.scaling.normalize_output(batch.returns + bootstrap)
        values = critics(current_inputs, bfloat16=self._bfloat16)[:, :size]
        return self.critic_optimizer.minimize((values - targets).square().mean())

    def _update_actor(self, observations: Tensor, demonstrations: Sequence[Tensor]) -> None:
        config, actor, critics = self.config, self.agent.actor.train(), self.agent.critics
        critic = critics.weights[self.agent.update_count // config.actor_delay % config.critics].eval()
        outputs = actor(observations, bfloat16=self._bfloat16)
        inputs = critics.scaling.normalize_input(torch.cat([observations, actor.compute_mode(outputs)], 1))
        loss = config.output_pull * outputs.square().mean() - critic(inputs, bfloat16=self._bfloat16).mean()
        if demonstrations:
            demonstrated_observations, target_actions = (tensor.to(self.device) for tensor in demonstrations)
            cloning_loss = mse_loss(actor.eval()(demonstrated_observations), actor.invert_mode(target_actions))
            loss = loss + config.imitation * cloning_loss
        self.actor_optimizer.minimize(loss)
        critic.train()

    def _update_targets(self, tau: float) -> None:
        torch._foreach_lerp_(self._target_tensors, self._online_tensors, tau)

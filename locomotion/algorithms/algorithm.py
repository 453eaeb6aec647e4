"""The interface that a run drives, and what the algorithms with their own environment share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from locomotion.algorithms.adam import Adam
from locomotion.algorithms.agent import Agent
from locomotion.algorithms.config import AlgorithmConfig
from locomotion.algorithms.cuda_graph import CapturedFunction
from locomotion.algorithms.soap import Soap
from locomotion.algorithms.symmetry import Symmetry
from locomotion.compiler.backends.cuda.driver import get_torch_device
from locomotion.envs.fields import FAILURE_COUNT
from locomotion.envs.tensor_env import TensorEnv
from locomotion.mdp.task import Task
from locomotion.policy.rollout import RolloutCollector, Transition, summarize_records
from locomotion.policy.summary import Mergeable, RunningMeanVariance, Summary

type ReplayState = dict[str, np.ndarray]
_MIN_TRAINING_SEED = 2**40  # far from any seed that a score is reported on


@dataclass(frozen=True)
class TrainingStatistics(Mergeable):
    steps: int = 0
    """The number of 10 ms steps, over all environments."""
    failures: int = 0
    summary: Summary = field(default_factory=Summary)
    losses: RunningMeanVariance = field(default_factory=RunningMeanVariance)
    exploration: RunningMeanVariance = field(default_factory=RunningMeanVariance)
    """The standard deviation of the noise on actions."""
    observations: RunningMeanVariance = field(default_factory=RunningMeanVariance)
    """With `rewards`, a sample to estimate the normalizers from."""
    rewards: RunningMeanVariance = field(default_factory=RunningMeanVariance)


class Iteration(NamedTuple):
    """What the statistics of an iteration are computed from. Its tensors can stay on a GPU."""

    records: Tensor
    normalizer_sample: Transition | None = None
    """Only some of the steps, since their statistics take time."""
    losses: Sequence[Tensor] = ()
    action_std: Tensor | None = None


@dataclass(frozen=True)
class AlgorithmOptions:
    """The parts of a run's config that every algorithm takes."""

    device: str = "cpu"
    precision: str = "auto"
    mirror: bool = False
    thread_count: int = 1
    binary_actions: bool = False


def sample_training_seeds(rng: np.random.Generator, count: int) -> list[int]:
    return rng.integers(_MIN_TRAINING_SEED, 2**63, count).tolist()


class Algorithm(ABC):
    agent: Agent
    finished = False
    """Whether its schedule has reached its stopping score."""

    @abstractmethod
    def run_iteration(self, progress: float) -> TrainingStatistics:
        """Collect and learn for a fraction of a second. `progress` runs from 0 to 1 over the run."""

    @abstractmethod
    def set_stage(self, task: Task, config: Any) -> None:
        """Continue with a curriculum stage's training task and algorithm config."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return what a checkpoint needs besides the agent, on the CPU."""

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def export_replay_buffers(self) -> dict[int, ReplayState]:
        """Return the buffers by worker index. The arrays are views, valid until the next iteration."""
        return {}

    def load_replay_buffers(self, states: dict[int, ReplayState]) -> None:  # noqa: B027 - only DDPG has any
        """Fill the empty buffers with the result of `export_replay_buffers`."""

    def close(self) -> None:  # noqa: B027 - only workers need closing
        """Stop any processes."""


class ActorCritic[Config: AlgorithmConfig](Algorithm):
    """An algorithm with its own environment, and with an optimizer for the actor and one for the critics."""

    def __init__(
        self, env: TensorEnv, agent: Agent, config: Config, options: AlgorithmOptions, rng: np.random.Generator
    ) -> None:
        self.env, self.config, self.device, self._rng = env, config, get_torch_device(options.device), rng
        self.agent = agent.to(self.device)
        self.symmetry = Symmetry(env, self.device) if options.mirror else None
        self.collector = RolloutCollector(env, sample_training_seeds(rng, env.num_envs))
        on_gpu = self.device.type == "cuda"
        has_bfloat16 = torch.cuda.is_bf16_supported(False) if on_gpu else torch.cpu._is_avx512_bf16_supported()
        self._bfloat16 = has_bfloat16 if options.precision == "auto" else options.precision == "bfloat16"
        make_optimizer: Any = partial(Soap, bfloat16=self._bfloat16) if config.optimiser == "soap" else Adam
        self.actor_optimizer: Adam = make_optimizer(agent.actor.parameters(), config.actor_rate)
        self.critic_optimizer: Adam = make_optimizer(agent.critics.parameters(), config.critic_rate)
        self.actor_optimizer.loss_name, self.critic_optimizer.loss_name = "the actor loss", "the critic loss"
        self._failure_count = 0
        self._captured: CapturedFunction[Iteration] | None = None
        # glibc keeps twice the largest freed block, up to 32 MB: see mallopt(3). Otherwise each update's tensors
        # return to the system, and faulting them in again takes a tenth of the time.
        torch.empty(30_000_000, dtype=torch.uint8)

    def set_stage(self, task: Task, config: Config) -> None:
        self.env.batch.set_task(task)
        self.config, self._captured = config, None

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [self.actor_optimizer.state_dict(), self.critic_optimizer.state_dict()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimizer, stored in zip((self.actor_optimizer, self.critic_optimizer), state["optimizers"], strict=True):
            optimizer.load_state_dict(stored)

    def anneal_learning_rates(self, progress: float) -> None:
        fraction = interpolate_to_final(self.config.final_rate_share, progress)
        self.actor_optimizer.learning_rate = self.config.actor_rate * fraction
        self.critic_optimizer.learning_rate = self.config.critic_rate * fraction

    def _run_captured(self, iterate: Callable[[], Iteration], *, is_learning: bool) -> TrainingStatistics:
        """Call `iterate`, as a CUDA graph if the environment is on a GPU and learning has started."""
        if self.env.device.type == "cuda" and is_learning:
            iterate = self._captured = self._captured or CapturedFunction(iterate, self.device)
        iteration = iterate()
        self._synchronize_optimizers()
        return self._summarize(iteration)

    def _synchronize_optimizers(self) -> None:
        if self.device.type == "cuda":
            self.actor_optimizer.synchronize()
            self.critic_optimizer.synchronize()

    def _find_symmetric_envs(self) -> Tensor:
        """Return a mask that is true where the latest transition's mirror image is to be learned from."""
        return self.symmetry.find_symmetric_envs() if self.symmetry else self.collector.never

    def _summarize(self, iteration: Iteration) -> TrainingStatistics:
        self.env.storage.validate_terms()
        previous_count, self._failure_count = self._failure_count, int(self.env.storage[FAILURE_COUNT].sum(dtype=float))
        step_count, summary = summarize_records(iteration.records)
        statistics = TrainingStatistics(step_count, self._failure_count - previous_count, summary)
        if iteration.losses:
            statistics = replace(statistics, losses=RunningMeanVariance.from_samples(torch.stack([*iteration.losses])))
        if iteration.action_std is not None:
            statistics = replace(statistics, exploration=RunningMeanVariance(1, iteration.action_std.item()))
        if (sample := iteration.normalizer_sample) is None:
            return statistics
        observations, rewards = (x.detach()[sample.valid] for x in (sample.observations, sample.rewards))
        if self.symmetry:
            observations = torch.cat([observations, self.symmetry.mirror_observations(observations)])
        return replace(
            statistics,
            observations=RunningMeanVariance.from_samples(observations),
            rewards=RunningMeanVariance.from_samples(rewards),
        )


def interpolate_to_final(final_fraction: float, progress: float) -> float:
    """Return a factor that falls linearly from 1 to `final_fraction` over the run."""
    return 1 - progress * (1 - final_fraction)

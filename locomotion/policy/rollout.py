"""Step a tensor environment, and summarize its episodes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from locomotion.compiler.backend import Array
from locomotion.envs.fields import ACCUMULATORS, DONE, SCORE, SCORE_ERROR, Output
from locomotion.envs.tensor_env import TensorEnv
from locomotion.mdp.signals import STEPS
from locomotion.policy.summary import RunningMeanVariance, Summary

_RECORDED_FIELDS = (ACCUMULATORS[Output.SCORE], ACCUMULATORS[Output.FRAME_COUNT], DONE, SCORE, SCORE_ERROR, STEPS)


class Transition(NamedTuple):
    """One action of every environment. Each tensor has the environments on its first axis."""

    observations: Tensor
    actions: Tensor
    """The actions that were applied."""
    action_overridden: Tensor
    """True where an initial action sequence replaced the requested action."""
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor
    """False for an environment that was reset, or that waited. Its observation is its previous episode's last."""


def stack_transitions(transitions: Sequence[Transition]) -> Transition:
    """Return tensors whose leading axes are (steps, num_envs)."""
    return Transition(*map(torch.stack, zip(*transitions, strict=True)))


class RolloutCollector:
    """`step` and `pop_records` never wait for a GPU."""

    def __init__(self, env: TensorEnv, seeds: Sequence[int], options: Mapping[str, Any] | None = None) -> None:
        self.env = env
        self.observations, _ = env.reset(seed=seeds, options=options)
        self.never = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        self._fields = torch.as_tensor(env.storage.buffer)[:, : env.num_envs]
        rows = [env.batch.engine.field_indices[name] for name in _RECORDED_FIELDS]
        self._rows, self._records = torch.tensor(rows, device=env.device), list[Tensor]()

    def step(self, actions: Tensor) -> Transition:
        observations = self.observations
        self.observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._records.append(self._fields.index_select(0, self._rows))
        applied, overridden = info.get("action", actions.detach()), info.get("action_overridden", self.never)
        return Transition(observations, applied, overridden, rewards, terminated, truncated, info["frame_count"] > 0)

    def pop_records(self) -> Tensor:
        """Return the input of `summarize_records` for the steps since the previous call."""
        records, self._records = torch.stack(self._records, 1), []
        return records

    def pop_summary(self) -> tuple[int, Summary]:
        return summarize_records(self.pop_records())


def list_episodes(records: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores and the lengths of the episodes that ended."""
    _, frame_counts, done, *episodes = _to_fastest_array(records)
    has_ended = (done > 0) & (frame_counts > 0)
    score, error, length = (np.array(values[has_ended].tolist()) for values in episodes)
    return score - error, length


def summarize_records(records: Tensor) -> tuple[int, Summary]:
    """Return the number of 10 ms steps over all environments, and the summary."""
    scores, frame_counts, *_ = _to_fastest_array(records)
    step_scores = RunningMeanVariance.from_samples(scores[frame_counts > 0])
    summary = Summary(step_scores, *map(RunningMeanVariance.from_samples, list_episodes(records)))
    return int(frame_counts.sum(dtype=float)), summary


def _to_fastest_array(tensor: Tensor) -> Array:
    return tensor.numpy() if tensor.is_cpu else tensor

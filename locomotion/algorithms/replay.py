"""DDPG's storage: n-step transitions, and demonstrations of an initial action sequence."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from locomotion.algorithms.algorithm import ReplayState
from locomotion.algorithms.cuda_graph import resample_indices
from locomotion.policy.rollout import Transition

_DEMONSTRATION_CAPACITY, _DEMONSTRATION_BATCH_SIZE = 4096, 96
_MIN_DRAW_COUNT = 64  # so that a tiny batch also finds a transition


class ReplayBatch(NamedTuple):
    observations: Tensor
    actions: Tensor
    returns: Tensor
    """The discounted sum of up to n rewards."""
    next_observations: Tensor
    """The observations exactly as many steps later as rewards were summed."""
    discounts: Tensor
    """The weight of the value there: the discount to that power, or 0 after a termination."""


class ReplayBuffer:
    """A ring of whole batch steps, in tensors of shape (steps, num_envs, ...). An index is flat over those two axes.

    An environment is reset by the step after its episode's end. That step is not a transition, but its observation
    is the episode's true last one, which a truncation bootstraps from.
    """

    def __init__(
        self,
        capacity: int,
        num_envs: int,
        observation_size: int,
        action_size: int,
        n_step: int,
        discount: float,
        device: torch.device | str = "cpu",
    ) -> None:
        self._length, self._num_envs, self._n_step = max(capacity // num_envs, 2 * n_step + 2), num_envs, n_step
        self._discount_powers = (discount ** torch.arange(n_step + 1, dtype=torch.float64)).float().to(device)
        self._window_offsets = torch.arange(n_step, device=device)[:, None] * num_envs
        shapes = {"observations": (observation_size,), "actions": (action_size,), "rewards": ()}
        # NumPy's zeros take no memory until they are written.
        arrays = {name: np.zeros((self._length, num_envs, *shape), np.float32) for name, shape in shapes.items()}
        arrays |= {
            name: np.zeros((self._length, num_envs), bool) for name in ("terminated", "done", "valid", "symmetric")
        }
        self._rows = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        self._flat = {name: tensor.flatten(0, 1) for name, tensor in self._rows.items()}
        # These are tensors, so that a CUDA graph can advance them.
        self._step_count, self._size = (torch.zeros(1, dtype=torch.long, device=device) for _ in range(2))
        self._is_on_host, self.capacity = self._size.is_cpu, self._length * num_envs

    @property
    def step_count(self) -> int:
        return int(self._step_count)

    @property
    def size(self) -> int:
        """The number of complete transitions."""
        return int(self._size)

    def add(self, transition: Transition, symmetric: Tensor) -> None:
        """`symmetric` is true where the transition's mirror image is to be learned from."""
        slot, valid = self._step_count % self._length, self._rows["valid"]
        self._size += (
            valid.index_select(0, (slot - self._n_step) % self._length).sum() - valid.index_select(0, slot).sum()
        )
        values = transition._asdict() | {"done": transition.terminated | transition.truncated, "symmetric": symmetric}
        for name, rows in self._rows.items():
            rows.index_copy_(0, slot, values[name][None].to(rows.dtype))
        self._step_count += 1

    def sample_indices(self, count: int) -> Tensor:
        """Sample complete transitions uniformly. On a GPU, repeats replace the draws that hit a reset."""
        first, last = (self._step_count - self._length).clamp_(min=0), self._step_count - self._n_step
        indices = self._size[:0]
        while len(indices) < count:
            draws = torch.randint(2**62, (max(count + count // 4, _MIN_DRAW_COUNT),), device=indices.device)
            candidates = (first * self._num_envs + draws % ((last - first) * self._num_envs)) % self.capacity
            is_valid = self._flat["valid"].take(candidates)
            indices = torch.cat([indices, candidates[is_valid if self._is_on_host else resample_indices(is_valid)]])
        return indices[:count]

    def get_batch(self, indices: Tensor) -> ReplayBatch:
        flat, window = self._flat, (indices + self._window_offsets) % self.capacity
        done = flat["done"].take(window)
        is_counted = done.cumsum(0) == done  # up to and including the first end
        lengths, terminated = is_counted.sum(0), (flat["terminated"].take(window) & is_counted).any(0)
        return ReplayBatch(
            observations=flat["observations"].index_select(0, indices),
            actions=flat["actions"].index_select(0, indices),
            returns=self._discount_powers[:-1] @ (flat["rewards"].take(window) * is_counted),
            next_observations=flat["observations"].index_select(
                0, (indices + lengths * self._num_envs) % self.capacity
            ),
            discounts=self._discount_powers.take(lengths) * ~terminated,
        )

    def is_symmetric(self, indices: Tensor) -> Tensor:
        return self._flat["symmetric"].take(indices)

    def state_dict(self) -> ReplayState:
        """Return the rows in use, in storage order. On the CPU, they are views."""
        return {name: rows[: self.step_count].cpu().numpy() for name, rows in self._rows.items()} | {
            "steps": np.array(self.step_count)
        }

    def load_state_dict(self, state: ReplayState) -> None:
        """Fill an empty buffer with the newest transitions that fit. The number of environments may differ.

        The stored episodes do not continue, so each environment's sequence is truncated at its last observation.
        """
        stored_length, stored_num_envs = state["valid"].shape
        row_count = min(stored_length, max(1, self.capacity // stored_num_envs))
        rows = np.arange(int(state["steps"]) - row_count, int(state["steps"])) % stored_length
        step_count = min(self._length, row_count * stored_num_envs // self._num_envs)
        # Join the stored sequences end to end, and split the result into one sequence for each environment.
        env_ids, offsets = np.divmod(
            np.arange(step_count * self._num_envs).reshape(self._num_envs, step_count).T, row_count
        )
        for name, tensor in self._rows.items():
            tensor[:step_count] = torch.from_numpy(state[name][rows[offsets], env_ids])
        is_last = torch.tensor(offsets == row_count - 1, device=self._size.device)
        is_last[-1:] = True
        self._rows["valid"][:step_count] &= ~is_last
        self._rows["done"][: max(0, step_count - 1)] |= is_last[1:]
        self._step_count.fill_(step_count)
        self._size.copy_(self._rows["valid"][: max(0, step_count - self._n_step)].sum())


class DemonstrationBuffer:
    """The latest observations in which an initial action sequence acted, and its actions, for behavior cloning."""

    def __init__(self, observation_size: int, action_size: int, device: torch.device) -> None:
        sizes = {"observations": observation_size, "actions": action_size}
        # The last row takes every other environment's values, so that no size depends on the data.
        self._rows = {name: torch.zeros(_DEMONSTRATION_CAPACITY + 1, n, device=device) for name, n in sizes.items()}
        self.count = torch.zeros((), dtype=torch.long, device=device)

    def add(self, transition: Transition) -> None:
        ranks = transition.action_overridden.cumsum(0)
        is_stored = transition.action_overridden & (ranks <= _DEMONSTRATION_CAPACITY)
        indices = ((self.count + ranks - 1) % _DEMONSTRATION_CAPACITY).where(is_stored, _DEMONSTRATION_CAPACITY)
        for name, rows in self._rows.items():
            rows.index_copy_(0, indices, getattr(transition, name))
        self.count += is_stored.sum()

    def sample(self) -> list[Tensor]:
        """Return observations and their target actions. The buffer must not be empty."""
        draws = torch.randint(2**62, (_DEMONSTRATION_BATCH_SIZE,), device=self.count.device)
        indices = draws % self.count.clamp(max=_DEMONSTRATION_CAPACITY)
        return [rows.index_select(0, indices) for rows in self._rows.values()]

    def state_dict(self) -> ReplayState:
        tensors = {name: rows[:-1] for name, rows in self._rows.items()} | {"count": self.count}
        return {f"demonstration_{name}": tensor.cpu().numpy() for name, tensor in tensors.items()}

    def load_state_dict(self, state: ReplayState) -> None:
        if "demonstration_count" in state:
            for name, rows in self._rows.items():
                rows[:-1] = torch.tensor(state[f"demonstration_{name}"])
            self.count.fill_(int(state["demonstration_count"]))

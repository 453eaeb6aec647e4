"""Advantage estimation and the regression of a state-value critic, which PPO and SHAC share."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from locomotion.algorithms.adam import Adam
from locomotion.policy.networks import Actor, CriticEnsemble


def compute_gae(
    rewards: Tensor, values: Tensor, terminated: Tensor, truncated: Tensor, discount: float, gae_lambda: float
) -> Tensor:
    """Return generalized advantage estimates of shape (steps, num_envs). `values` has one more step.

    A truncated episode bootstraps from the value of its true last observation, and a terminated one does not.
    """
    advantages = rewards + discount * values[1:] * ~terminated - values[:-1]  # the TD errors, accumulated below
    decays = discount * gae_lambda * ~(terminated | truncated)
    for step in reversed(range(len(advantages) - 1)):
        advantages[step].addcmul_(decays[step], advantages[step + 1])
    return advantages


def sample_minibatch_indices(
    sample_count: int, target_size: int, epoch_count: int = 1, device: torch.device | None = None
) -> Tensor:
    """Return shuffled indices of shape (minibatches, size).

    The sample count varies, and torch compiles a matrix multiplication for each size. The size therefore keeps only
    its five leading bits, which leaves under a sixteenth of the samples to other epochs.
    """
    count = max(1, round(sample_count / target_size))
    size = sample_count // count
    size -= size % 2 ** max(0, size.bit_length() - 5)
    permutations = (torch.randperm(sample_count, device=device) for _ in range(epoch_count))
    return torch.cat([permutation[: count * size].view(count, size) for permutation in permutations])


def iterate_minibatches(minibatch_indices: Tensor, *tensors: Tensor) -> Iterator[list[Tensor]]:
    return ([tensor.index_select(0, indices) for tensor in tensors] for indices in minibatch_indices)


def normalize_inputs(network: Actor | CriticEnsemble, observations: Tensor, bfloat16: bool) -> Tensor:
    """Normalize and cast once for all epochs."""
    return network.scaling.normalize_input(observations).to(torch.bfloat16 if bfloat16 else torch.float32)


def update_critic(
    critics: CriticEnsemble,
    optimizer: Adam,
    minibatch_indices: Tensor,
    observations: Tensor,
    returns: Tensor,
    bfloat16: bool,
) -> list[Tensor]:
    """Return each minibatch's loss."""
    all_inputs, all_targets = (
        normalize_inputs(critics, observations, bfloat16),
        critics.scaling.normalize_output(returns),
    )
    return [
        optimizer.minimize(mse_loss(critics(inputs, bfloat16=bfloat16)[0], targets))
        for inputs, targets in iterate_minibatches(minibatch_indices, all_inputs, all_targets)
    ]

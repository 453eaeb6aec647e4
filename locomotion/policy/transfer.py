"""Start from a policy whose observation differs, by matching the observed values' names."""

import numpy as np
import torch

from locomotion.envs.batched_env import BatchedEnv
from locomotion.errors import InputError
from locomotion.policy.policy import Policy

_FIRST_WEIGHT = "weights.hidden.0.weight"
_MIN_SHARED_FRACTION, _MIN_INPUT_SCALE = 0.5, 0.1


def transfer_actor_tensors(policy: Policy, batch: BatchedEnv) -> dict[str, torch.Tensor]:
    """Return the actor's tensors for the observation of `batch`, which must have been reset.

    A value that `batch` lacks stays at its mean. A new one starts with no weight, and is normalized by its spread.
    """
    tensors, source_columns = dict(policy.actor.state_dict()), {x: i for i, x in enumerate(policy.layout.names)}
    is_shared = torch.tensor([name in source_columns for name in batch.layout.names])
    if (shared_count := int(is_shared.sum())) < _MIN_SHARED_FRACTION * len(source_columns):
        raise InputError(
            f"the policy observes {len(source_columns)} values, and only {shared_count} of them are among the "
            f"{len(batch.layout)} of this task and model"
        )
    columns, observations = [source_columns.get(name, 0) for name in batch.layout.names], batch.observations
    defaults = {
        _FIRST_WEIGHT: torch.zeros(()),
        "scaling.input_offset": torch.from_numpy(observations.mean(0)),
        "scaling.input_scale": torch.from_numpy(np.maximum(observations.std(0), _MIN_INPUT_SCALE)),
    }
    return tensors | {name: tensors[name][..., columns].where(is_shared, value) for name, value in defaults.items()}

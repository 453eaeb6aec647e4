"""An environment that only has sizes, for tests that give an algorithm their own batches."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import torch

from locomotion.algorithms.algorithm import AlgorithmOptions


def make_algorithm(algorithm_type, observation_size, action_size, config, **options):
    env = SimpleNamespace(
        num_envs=1,
        device=torch.device("cpu"),
        layout=range(observation_size),
        storage=SimpleNamespace(buffer=np.zeros((1, 1))),
        batch=SimpleNamespace(
            actions=range(action_size),
            action=SimpleNamespace(initial_actions=None),
            engine=SimpleNamespace(field_indices=defaultdict(int)),
        ),
        reset=lambda **_: (torch.zeros(1, observation_size), {}),
    )
    return algorithm_type(env, config, AlgorithmOptions(**options), np.random.default_rng(0))

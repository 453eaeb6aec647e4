"""Learning from the mirror images of transitions."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from locomotion.compiler.maths import where
from locomotion.envs.tensor_env import TensorEnv
from locomotion.mdp.events import Event, FieldValues, Sampler
from locomotion.mdp.observations.mirror import find_unpaired_parameters, make_mirror_permutations
from locomotion.mdp.signals import Signals
from locomotion.mdp.task import Task
from locomotion.model.sides import mirror_name
from locomotion.model.signals import Layout

SYMMETRIC_EPISODE_PROBABILITY = 0.5


@dataclass(frozen=True)
class _SymmetricEpisodes(Event):
    """Restore the one-sided parameters to their defaults in some episodes, whose mirror images are then true ones."""

    parameter_names: tuple[str, ...]

    def reset(self, signals: Signals, sample: Sampler) -> FieldValues:
        is_symmetric, defaults = sample() < SYMMETRIC_EPISODE_PROBABILITY, signals.model.parameter_defaults
        return {name: where(is_symmetric, defaults[name], signals[name]) for name in self.parameter_names}


def with_symmetric_episodes(task: Task) -> Task:
    names = tuple(find_unpaired_parameters(task.model, Layout()))
    return replace(task, events=[*task.events, _SymmetricEpisodes(names)]) if names else task


class Symmetry:
    """Mirrors tensors whose last axis is that of an observation or of an action."""

    def __init__(self, env: TensorEnv, device: torch.device) -> None:
        """The tensors to mirror are on the environment's device or on `device`."""
        self._env, model = env, env.batch.task.model
        observations, actions = make_mirror_permutations(env.batch.task, env.layout)
        arrays = (observations.order, observations.signs, actions.order, actions.signs)
        self._tensors = {x: [torch.tensor(array, device=x) for array in arrays] for x in (env.device, device)}
        self._unpaired_names = find_unpaired_parameters(model, env.layout)

    def mirror_observations(self, observations: Tensor) -> Tensor:
        order, signs, *_ = self._tensors[observations.device]
        return observations.index_select(-1, order) * signs

    def mirror_actions(self, actions: Tensor, center: float = 0.5) -> Tensor:
        """A motor that acts sideways is reflected about `center`."""
        *_, order, signs = self._tensors[actions.device]
        return torch.addcmul(center * (1 - signs), actions.index_select(-1, order), signs)

    def find_symmetric_envs(self) -> Tensor:
        """Return a mask that is true where every unpaired parameter equals that of the other side."""
        fields, defaults = self._env.storage, self._env.batch.task.model.parameter_defaults
        is_symmetric = torch.ones(self._env.num_envs, dtype=torch.bool, device=self._env.device)
        for name in self._unpaired_names:
            opposite = fields[mirror_name(name)] if mirror_name(name) in defaults else defaults[name]
            is_symmetric &= torch.as_tensor(fields[name] == opposite)
        return is_symmetric

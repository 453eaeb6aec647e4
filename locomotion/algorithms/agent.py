"""An actor and an ensemble of critics, with the statistics that their normalizers are estimated from."""

import copy
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import nn

from locomotion.errors import InputError
from locomotion.policy.networks import Actor, CriticEnsemble
from locomotion.policy.normalizer import ARRAY_NAMES
from locomotion.policy.summary import RunningMeanVariance

Component = Literal["actor_weights", "actor_scaling", "critic_weights", "critic_scaling"]
COMPONENTS: tuple[Component, ...] = get_args(Component)
_MIN_STD = 0.01  # so that a nearly constant value is not amplified into noise


class Agent(nn.Module):
    def __init__(self, actor: Actor, critics: CriticEnsemble, discount: float, *, use_ema: bool) -> None:
        super().__init__()
        self.actor, self.critics, self._discount = actor, critics, discount
        self.ema_actor = make_target_network(actor).eval() if use_ema else actor
        """The actor that is evaluated and saved. A moving average is more stable than the latest weights."""
        self.update_count = 0
        self.loaded: set[Component] = set()
        """The components that were loaded or set."""
        self.weights_version = 0
        """Counts the loads of weights, so that target networks and workers can resynchronize."""
        self._observations, self._rewards = RunningMeanVariance(), RunningMeanVariance()

    @property
    def has_statistics(self) -> bool:
        """Whether the normalizers are ready, so that learning can start."""
        return all(network.scaling.given or network.scaling.updates for network in (self.actor, self.critics))

    def get_component(self, name: Component) -> nn.Module:
        if name not in COMPONENTS:
            raise InputError(f"there is no part {name!r}; the parts are {', '.join(COMPONENTS)}")
        network = self.actor if name.startswith("actor") else self.critics
        return network.weights if name.endswith("weights") else network.scaling

    def update_normalizers(self, observations: RunningMeanVariance, rewards: RunningMeanVariance) -> None:
        if not observations.count:
            return
        self._observations, self._rewards = self._observations + observations, self._rewards + rewards
        offset, scale = self._observations.mean, np.maximum(self._observations.std, _MIN_STD)
        self.actor.scaling.update(input_offset=offset, input_scale=scale)
        halves = np.full(len(self.critics.scaling.input_offset) - len(offset), 0.5)  # actions span 0 to 1
        critic: dict[str, Any] = {"input_offset": np.append(offset, halves), "input_scale": np.append(scale, halves)}
        if not self.update_count:  # later, this would shift every value that has been learned
            effective_horizon = 1 / (1 - self._discount)
            reward_rms = max(np.hypot(self._rewards.mean, self._rewards.std), 1e-6)
            critic["output_offset"] = self._rewards.mean * effective_horizon / 2
            critic["output_scale"] = reward_rms * effective_horizon / 4
        self.critics.scaling.update(**critic)

    def load_component(self, name: Component, tensors: Mapping[str, torch.Tensor]) -> None:
        if name.endswith("scaling"):
            self.freeze_normalizer(name, **{key: tensors[key].cpu().numpy() for key in ARRAY_NAMES})
            return
        current = self.get_component(name).state_dict()
        for key in [*current, *tensors]:
            actual, expected = (tuple(x[key].shape) if key in x else "no such array" for x in (tensors, current))
            if actual != expected:
                raise InputError(
                    f"cannot load {name}: for {key}, the source has {actual} and the network has {expected}"
                )
        self.get_component(name).load_state_dict(tensors)
        if name == "actor_weights":
            self.ema_actor.weights.load_state_dict(tensors)
        self.loaded.add(name)
        self.weights_version += 1

    def load_actor(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Load both components from an actor's `state_dict`."""
        self.load_component("actor_weights", select_prefixed(tensors, "weights."))
        self.load_component("actor_scaling", select_prefixed(tensors, "scaling."))

    def freeze_normalizer(self, name: Component, **arrays: Any) -> None:
        if name not in ("actor_scaling", "critic_scaling"):
            raise InputError(f"{name!r} is not 'actor_scaling' or 'critic_scaling'")
        try:
            (self.actor if name == "actor_scaling" else self.critics).scaling.freeze(**arrays)
        except InputError as error:
            raise InputError(f"cannot set {name}: {error}") from None
        self.loaded.add(name)

    def get_extra_state(self) -> dict[str, Any]:
        return {
            "updates": self.update_count,
            "loaded": sorted(self.loaded),
            "weights_version": self.weights_version,
            "statistics": [self._observations.to_dict(), self._rewards.to_dict()],
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.update_count, self.loaded = state["updates"], set(state["loaded"])
        self.weights_version = state["weights_version"]
        self._observations, self._rewards = map(RunningMeanVariance.from_dict, state["statistics"])


def select_prefixed(tensors: Mapping[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Return the tensors whose names start with `prefix`, without it."""
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def make_target_network(network: Any) -> Any:
    """Return a copy with its own weights, which shares the normalizer."""
    return copy.deepcopy(network, {id(network.scaling): network.scaling}).requires_grad_(False)


def get_float_state_tensors(*networks: Actor | CriticEnsemble) -> list[torch.Tensor]:
    """Return what learning changes: the weights, and batch normalization's running statistics."""
    tensors = (tensor for network in networks for tensor in network.weights.state_dict().values())
    return [tensor for tensor in tensors if tensor.is_floating_point()]

"""SHAC that also follows the gradient for a device's parameters."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from locomotion.algorithms.adam import Adam
from locomotion.algorithms.algorithm import AlgorithmOptions, TrainingStatistics
from locomotion.algorithms.config import SHACConfig
from locomotion.algorithms.shac import SHAC
from locomotion.envs.batched_env import BatchedEnv
from locomotion.envs.tensor_env import Info, TensorEnv

_WARM_UP_FRACTION = 0.25  # in which only the critic learns, since a policy file has none
_AVERAGING_FRACTION = 0.25
_LEARNING_RATE, _FINAL_RATE_FRACTION = 0.008, 0.2  # in fractions of a parameter's range
_LOCAL_SPREAD = 0.1
_EXPLORING_FRACTION = 0.25


class _DesignEnv(TensorEnv):
    """Each step takes the parameters as a new input, like an action, so that their gradient is that of one step."""

    def __init__(self, batch: BatchedEnv, names: Sequence[str]) -> None:
        super().__init__(batch)
        self.is_parameter = torch.tensor([name in names for name in batch.layout.names])

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Info]:
        observations, *results = super().step(actions)
        self._attach_gradients(self._parameters)
        # The critic's derivative for an observed parameter would count the later steps a second time.
        return observations.detach().where(self.is_parameter, observations), *results  # type: ignore[return-value]


class Codesign(SHAC):
    """Most environments have nearly the current design. The others cover the ranges, to keep the policy valid there."""

    def __init__(
        self,
        batch: BatchedEnv,
        config: SHACConfig,
        ranges: Mapping[str, tuple[float, float]],
        initial_values: Mapping[str, float],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(_DesignEnv(batch, list(ranges)), config, AlgorithmOptions(), rng)
        self._names, (self._low, self._high) = list(ranges), torch.tensor(list(ranges.values())).T
        initial = torch.tensor([initial_values[name] for name in ranges])
        self._design = ((initial - self._low) / (self._high - self._low)).clamp(0, 1).requires_grad_()
        """Each parameter as a fraction of its range."""
        self._optimizer, self._final_designs = Adam([self._design], _LEARNING_RATE, (0.9, 0.99)), list[Tensor]()
        self._gradient = torch.zeros(len(ranges))
        exploring_count = int(batch.num_envs * _EXPLORING_FRACTION)
        strata = [_sample_strata(count, len(ranges)) for count in (exploring_count, batch.num_envs - exploring_count)]
        self._samples, self._is_local = torch.cat(strata), torch.arange(batch.num_envs)[:, None] >= exploring_count
        self._is_observed = torch.tensor([name in batch.layout.names for name in ranges])

    @property
    def optimum(self) -> dict[str, float]:
        """The mean design over the last part of the run."""
        design = torch.stack(self._final_designs or [self._design.detach()]).mean(0)
        return dict(zip(self._names, self._low.lerp(self._high, design).tolist(), strict=True))

    def run_iteration(self, progress: float) -> TrainingStatistics:
        local = (self._design.detach() + _LOCAL_SPREAD * (self._samples - 0.5)).clamp(0, 1)
        # A policy cannot adapt to a parameter that it does not observe, so that one has no exploring environments.
        self._fractions = local.where(self._is_local | ~self._is_observed, self._samples).requires_grad_()
        values = self._low.lerp(self._high, self._fractions)
        self.env.set_parameters(dict(zip(self._names, values.T, strict=True)))
        statistics = super().run_iteration(progress)
        if progress > _WARM_UP_FRACTION:
            self._optimizer.learning_rate = _LEARNING_RATE * max(1 - progress, _FINAL_RATE_FRACTION)
            self._optimizer.minimize(-self._design @ self._gradient)
            self._design.data.clamp_(0, 1)
        if progress > 1 - _AVERAGING_FRACTION:
            self._final_designs.append(self._design.detach().clone())
        return statistics

    def anneal_learning_rates(self, progress: float) -> None:
        super().anneal_learning_rates(progress)
        self.actor_optimizer.learning_rate *= progress > _WARM_UP_FRACTION

    def _differentiate(self, objective: Tensor, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        *gradients, parameter_gradients = torch.autograd.grad(objective, [*outputs, self._fractions])
        self._gradient = parameter_gradients.nan_to_num(0, 0, 0).mul(self._is_local).mean(0)
        return gradients


def _sample_strata(count: int, dimension_count: int) -> Tensor:
    """Return a Latin hypercube from 0 to 1, of shape (count, dimensions)."""
    return (torch.rand(count, dimension_count).argsort(0) + 0.5) / max(count, 1)

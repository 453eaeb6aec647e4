"""Adam, on torch's fused kernel. `benchmarks/optimizer.py` shows why it does not use `torch.optim.Adam`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from locomotion.errors import InputError


class DivergedError(InputError):
    """A loss or a weight is no longer finite."""


class Adam:
    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self._parameters, self._betas = list(parameters), betas
        self._is_on_host = self._parameters[0].is_cpu
        # A CUDA graph reads and writes these two.
        self._device_rate, self._device_loss = (self._parameters[0].new_zeros(()) for _ in range(2))
        self.learning_rate = learning_rate
        self.loss_name = "the loss"
        self._state = {
            "step": [parameter.new_zeros(()) for parameter in self._parameters],
            "exp_avg": list(map(torch.zeros_like, self._parameters)),
            "exp_avg_sq": list(map(torch.zeros_like, self._parameters)),
        }

    @property
    def learning_rate(self) -> float:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._learning_rate = value
        if not self._is_on_host:
            self._device_rate.fill_(value)

    def synchronize(self) -> None:
        """Do what `minimize` leaves out on a GPU, so as not to wait for it. Call this between iterations."""
        self._validate_loss(self._device_loss.item())

    def minimize(self, loss: Tensor, max_gradient_norm: float | None = None) -> Tensor:
        """Backpropagate the loss and take one step. Return the detached loss."""
        if self._is_on_host:
            self._validate_loss(loss.item())
        else:
            self._device_loss.copy_(loss.detach())
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self._parameters)]
        gradient_scale = None
        if max_gradient_norm:
            gradient_scale = (torch.stack(torch._foreach_norm(gradients)).norm() / max_gradient_norm).clamp_(min=1)
        with torch.no_grad():
            self._apply_update(self._parameters, gradients, gradient_scale)
        return loss.detach()

    def _validate_loss(self, value: float) -> None:
        if not math.isfinite(value):
            raise DivergedError(f"{self.loss_name} is {value} at update {int(self._state['step'][0]) + 1}")

    def _apply_update(self, parameters: list[Tensor], gradients: list[Tensor], gradient_scale: Tensor | None) -> None:
        """The gradients are divided by `gradient_scale`."""
        steps, exp_avgs, exp_avg_sqs = (self._state[name] for name in ("step", "exp_avg", "exp_avg_sq"))
        torch._foreach_add_(steps, 1)
        torch._fused_adam_(
            *(parameters, gradients, exp_avgs, exp_avg_sqs, [], steps),
            lr=self._learning_rate if self._is_on_host else self._device_rate,
            beta1=self._betas[0],
            beta2=self._betas[1],
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            grad_scale=gradient_scale,
        )

    def state_dict(self) -> dict[int, dict[str, Tensor]]:
        """Return each parameter's state by its index, on the CPU."""
        indices = range(len(self._parameters))
        return {index: {name: tensors[index].cpu() for name, tensors in self._state.items()} for index in indices}

    def load_state_dict(self, state: Mapping[Any, Mapping[str, Tensor]]) -> None:
        for index, stored in state.items():
            for name, tensors in self._state.items():
                tensors[int(index)] = stored[name].to(tensors[int(index)].device, copy=True)

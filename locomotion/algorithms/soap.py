"""SOAP (Vyas and others, 2024): Adam in the eigenbasis of each weight matrix's recent gradient covariances."""

from collections.abc import Iterable

import torch
from torch import Tensor

from locomotion.algorithms.adam import Adam

MAX_PRECONDITIONER_DIM = 512
"""A longer side of a matrix is not preconditioned, since the cost grows with the square of its length."""
_BETAS = (0.9, 0.99)
_PRECONDITION_INTERVAL = 20
_DEVICE_PRECONDITION_INTERVAL = 40  # on a GPU, one QR decomposition takes as long as many updates
_SIDES = ("rows", "columns")


class Soap(Adam):
    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, *, bfloat16: bool = False) -> None:
        super().__init__(parameters, learning_rate, _BETAS)
        self._dtype, device = torch.bfloat16 if bfloat16 else torch.float32, self._parameters[0].device
        for axis, side in enumerate(_SIDES):
            sizes = [parameter.shape[axis] if parameter.ndim == 2 else 0 for parameter in self._parameters]
            bases = [torch.eye(size * (size <= MAX_PRECONDITIONER_DIM), device=device) for size in sizes]
            self._state |= {f"{side}_eigenbasis": bases, f"{side}_covariance": list(map(torch.zeros_like, bases))}
        self._matrix_indices = [index for index, parameter in enumerate(self._parameters) if parameter.ndim == 2]
        self._next_precondition_step = 1

    def synchronize(self) -> None:
        super().synchronize()
        if (step := int(self._state["step"][0])) >= self._next_precondition_step:
            self._next_precondition_step = step + min(step, _DEVICE_PRECONDITION_INTERVAL)
            for index in self._matrix_indices:
                self._update_eigenbasis(index)

    def _apply_update(self, parameters: list[Tensor], gradients: list[Tensor], gradient_scale: Tensor | None) -> None:
        state, updates, bases = self._state, list(parameters), {}
        is_due = self._is_on_host and int(state["step"][0]) % _PRECONDITION_INTERVAL == 1
        for index in self._matrix_indices:
            gradient = gradients[index].to(self._dtype)
            clipped = gradient if gradient_scale is None else gradient / gradient_scale
            for side, vectors in zip(_SIDES, (clipped, clipped.T), strict=True):
                if len(covariance := state[f"{side}_covariance"][index]):
                    torch.add(vectors @ vectors.T, covariance, alpha=_BETAS[1], out=covariance)
            if is_due:
                self._update_eigenbasis(index)
            bases[index] = [state[f"{side}_eigenbasis"][index].to(self._dtype) for side in _SIDES]
            gradients[index] = _project(gradient, *bases[index]).float()
            updates[index] = torch.zeros_like(gradients[index])
        super()._apply_update(updates, gradients, gradient_scale)
        for index, (rows, columns) in bases.items():
            parameters[index].add_(_project(updates[index].to(self._dtype), rows.T, columns.T))

    def _update_eigenbasis(self, index: int) -> None:
        """Take one power iteration, and rotate Adam's moments into the new basis."""
        state, rotations = self._state, []
        for side in _SIDES:
            basis, covariance = state[f"{side}_eigenbasis"][index], state[f"{side}_covariance"][index]
            product = covariance @ basis
            order = (basis * product).sum(0).argsort(descending=True)
            new_basis = torch.linalg.qr(product[:, order]).Q
            rotations.append(basis.T @ new_basis)
            basis.copy_(new_basis)
        state["exp_avg"][index].copy_(_project(state["exp_avg"][index], *rotations))
        state["exp_avg_sq"][index].copy_(_project(state["exp_avg_sq"][index], *map(torch.square, rotations)))


def _project(matrix: Tensor, row_basis: Tensor, column_basis: Tensor) -> Tensor:
    """A side whose basis is empty is left unchanged."""
    matrix = row_basis.T @ matrix if len(row_basis) else matrix
    return matrix @ column_basis if len(column_basis) else matrix

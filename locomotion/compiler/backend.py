"""The interface of a back end: allocate buffers, compile kernels, and launch them in sequence as one program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from locomotion.compiler.tracing import KernelFunction

type Array = Any
"""A NumPy array on the host, or a torch tensor on a GPU."""


@dataclass(frozen=True, eq=False)
class Stage:
    """One call of a kernel within a program."""

    kernel: Any
    """The result of `Backend.compile`."""
    mask_row: int | None = None
    """If given, the kernel runs only for environments in which this field is positive. It must not write the field."""
    items: np.ndarray | None = None
    """The run-time items of the kernel's loop, in float32."""
    is_sparse: bool = False
    """A hint that the kernel is expensive and that its mask selects few environments."""


class Program(Protocol):
    """Buffers have shape (rows, stride), and come from `Backend.allocate`."""

    tape_row_count: int

    def run(self, state: Array, tape: Array | None = None) -> Array:
        """Update `state` in place, and return a new buffer of outputs. Differentiable kernels require `tape`."""

    def run_backward(self, state: Array, tape: Array, state_gradients: Array, output_gradients: Array) -> None:
        """Undo `run` on `state`, and update `state_gradients` in place to the gradients for that earlier state."""


class Backend(Protocol):
    @property
    def num_envs(self) -> int: ...

    def allocate(self, row_count: int) -> Array:
        """Return an uninitialized buffer, whose first `num_envs` columns are the environments."""

    def compile(self, function: KernelFunction, field_names: Sequence[str], *, differentiable: bool = False) -> Any:
        """Return a kernel over a state buffer whose leading rows are `field_names`."""

    def link(self, stages: Sequence[Stage]) -> Program: ...

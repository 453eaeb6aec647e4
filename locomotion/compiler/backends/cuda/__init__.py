"""The CUDA back end: one environment in each thread, on torch's tensors."""

import itertools
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from locomotion.compiler.backend import Stage
from locomotion.compiler.backends.cpu import CpuBackend, CpuKernel
from locomotion.compiler.backends.cuda.driver import CudaDriver
from locomotion.compiler.backends.cuda.lowering import ARGUMENT_COUNT
from locomotion.compiler.backends.cuda.self_check import CHECKED_ENV_COUNT, validate_kernel
from locomotion.compiler.backends.parallel import get_cpu_count
from locomotion.compiler.tracing import Buffer
from locomotion.errors import InputError

_WARP_SIZE = 32


@dataclass
class _DeviceKernel:
    functions: list[Future[Any]]
    """The forward function, and any backward one."""
    arrays: list[Tensor]
    array_addresses: Tensor
    is_checked: bool = field(default=False, init=False)


_kernels: weakref.WeakKeyDictionary[CpuKernel, dict[CudaDriver, _DeviceKernel]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class CudaBackend:
    """It links the CPU back end's kernels, whose results the first use of each must reproduce."""

    num_envs: int
    driver: CudaDriver
    compile = staticmethod(CpuBackend.compile)

    def allocate(self, row_count: int) -> Tensor:
        try:
            return torch.empty(row_count, -(-self.num_envs // _WARP_SIZE) * _WARP_SIZE, device=self.driver.device)
        except torch.OutOfMemoryError:
            raise InputError(
                f"{self.driver.device} is out of memory with {self.num_envs:,} environments. Use fewer (`walkers` in "
                "a config) or, with gradients, fewer steps between calls of `detach` (`learner.horizon`)"
            ) from None

    def link(self, stages: Sequence[Stage]) -> "CudaProgram":
        with ThreadPoolExecutor(get_cpu_count()) as pool:  # the driver compiles while Python traces the next kernel
            for kernel in sorted({stage.kernel for stage in stages}, key=lambda kernel: -kernel.tape_row_count):
                if self.driver not in (by_driver := _kernels.setdefault(kernel, {})):
                    by_driver[self.driver] = self._load_kernel(kernel, pool)
        return CudaProgram(self, stages)

    def _load_kernel(self, kernel: CpuKernel, pool: ThreadPoolExecutor) -> _DeviceKernel:
        driver = self.driver
        functions = [
            pool.submit(lambda x: driver.load_function(driver.generate_code(x)), x) for x in kernel.make_traces()
        ]
        arrays = [torch.tensor(array, device=driver.device) for array in kernel.arrays]
        return _DeviceKernel(functions, arrays, torch.tensor([*map(Tensor.data_ptr, arrays), 0], device=driver.device))


class CudaProgram:
    """One launch for each stage. After its first run, it never synchronizes, so a CUDA graph can capture it."""

    def __init__(self, backend: CudaBackend, stages: Sequence[Stage], *, is_checked: bool = False) -> None:
        self._backend, self._stages, self._is_checked = backend, stages, is_checked
        self._kernels = [_kernels[stage.kernel][backend.driver] for stage in stages]
        self._output_row_count = max(stage.kernel.output_row_count for stage in stages)
        *tape_rows, self.tape_row_count = itertools.accumulate((s.kernel.tape_row_count for s in stages), initial=0)
        self._items = [torch.tensor([] if s.items is None else s.items, device=backend.driver.device) for s in stages]
        self._arguments = np.zeros((len(stages), ARGUMENT_COUNT), np.int64)
        self._arguments[:, len(Buffer) + 1 :] = [
            (backend.num_envs, mask_row, tape_row, items.data_ptr(), len(items), kernel.array_addresses.data_ptr())
            for mask_row, tape_row, items, kernel in zip(
                (-1 if stage.mask_row is None else stage.mask_row for stage in stages),
                *(tape_rows, self._items, self._kernels),
                strict=True,
            )
        ]
        offsets = self._arguments.itemsize * np.arange(self._arguments.size).reshape(self._arguments.shape)
        self._argument_addresses = self._arguments.ctypes.data + offsets

    def run(self, state: Tensor, tape: Tensor | None = None) -> Tensor:
        if not self._is_checked:
            self._check_kernels(state)
        outputs = self._backend.allocate(self._output_row_count or 1)
        self._launch(range(len(self._stages)), 0, (state, outputs, state if tape is None else tape, state, state))
        return outputs

    def run_backward(self, state: Tensor, tape: Tensor, state_gradients: Tensor, output_gradients: Tensor) -> None:
        self._launch(range(len(self._stages))[::-1], 1, (state, state, tape, state_gradients, output_gradients))

    def _launch(self, indices: range, direction: int, buffers: Sequence[Tensor]) -> None:
        self._arguments[:, : len(Buffer) + 1] = [*map(Tensor.data_ptr, buffers), buffers[0].shape[1]]
        for index in indices:
            function = self._kernels[index].functions[direction].result()
            self._backend.driver.launch(function, self._argument_addresses[index], self._backend.num_envs)

    def _check_kernels(self, state: Tensor) -> None:
        sample = state[:, : min(self._backend.num_envs, CHECKED_ENV_COUNT)].cpu().numpy()
        backend = CudaBackend(sample.shape[1], self._backend.driver)
        for stage, kernel in zip(self._stages, self._kernels, strict=True):
            if not kernel.is_checked:
                unmasked = Stage(stage.kernel, None, stage.items)
                validate_kernel(unmasked, backend, CudaProgram(backend, [unmasked], is_checked=True), sample)
                kernel.is_checked = True
        self._is_checked = True

"""Load and launch kernels through NVIDIA's driver API, in torch's context and on its current stream."""

import functools
import math
from typing import Any

import numpy as np
import torch

from locomotion.compiler.backends.cuda.lowering import MIN_COMPUTE_CAPABILITY, generate_ptx
from locomotion.compiler.tracing import Trace
from locomotion.errors import InputError

_BLOCK_SIZE = 64


def get_torch_device(name: str | torch.device) -> torch.device:
    """Raise unless the device exists. A CUDA device gets its index."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device = {name!r}: expected 'cpu', 'cuda' or 'cuda:N'")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device = {str(name)!r}, but torch finds {torch.cuda.device_count()} CUDA GPUs. "
            "Install a CUDA build of torch and the driver, or set device = 'cpu'"
        )
    return torch.device("cuda", device.index or 0)


class CudaDriver:
    def __init__(self, device: torch.device) -> None:
        try:
            torch.zeros(1, device=device)  # creates the context
        except RuntimeError as error:
            raise InputError(f"cannot use {device}: {error}. Update the driver, or set device = 'cpu'") from None
        if (capability := torch.cuda.get_device_capability(device)) < MIN_COMPUTE_CAPABILITY:
            raise InputError(
                f"{device} has compute capability {capability}, and the kernels need {MIN_COMPUTE_CAPABILITY}. "
                "Use a newer GPU, or set device = 'cpu'"
            )
        from cuda.bindings import driver  # it comes with CUDA builds of torch

        self.device, self._api = device, driver
        self._context = self._call("cuDevicePrimaryCtxRetain", self._call("cuDeviceGet", device.index))

    def generate_code(self, trace: Trace) -> bytes:
        return generate_ptx(trace)

    def load_function(self, code: bytes) -> Any:
        """The driver compiles the PTX, and caches the result. This can run on any thread."""
        self._call("cuCtxSetCurrent", self._context)
        return self._call("cuModuleGetFunction", self._call("cuModuleLoadData", code + b"\0"), b"run")

    def launch(self, function: Any, argument_addresses: np.ndarray, num_envs: int) -> None:
        with torch.cuda.device(self.device):
            stream, grid = torch.cuda.current_stream().cuda_stream, (math.ceil(num_envs / _BLOCK_SIZE), 1, 1)
            self._call(
                "cuLaunchKernel", function, *grid, _BLOCK_SIZE, 1, 1, 0, stream, argument_addresses.ctypes.data, 0
            )

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._api, name)(*arguments)
        if status == self._api.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
            raise InputError(f"the driver of {self.device} is too old for these kernels; update it, or use the CPU")
        if status == self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise torch.OutOfMemoryError(f"{name} ran out of memory")
        if status != self._api.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"{name} failed on {self.device}: {status.name}")
        return results[0] if results else None


@functools.cache
def get_driver(device: torch.device) -> CudaDriver:
    return CudaDriver(device)

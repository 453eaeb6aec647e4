"""Capture a whole iteration as a CUDA graph, and select samples without a size that depends on the data."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALL_COUNT = 2  # these compile the kernels, and allocate the libraries' workspaces


def find_indices(mask: Tensor) -> Tensor:
    """Return the flat indices at which `mask` is true. On a GPU, they are repeated evenly up to the mask's size."""
    mask = mask.flatten()
    return mask.nonzero()[:, 0] if mask.is_cpu else resample_indices(mask)


def resample_indices(mask: Tensor) -> Tensor:
    """If the mask is false everywhere, every index is the last."""
    counts, size = mask.cumsum(0), len(mask)
    ranks = torch.arange(size, device=mask.device) * counts[-1] // size
    return torch.searchsorted(counts, ranks, right=True).clamp_(max=size - 1)


class CapturedFunction[Result]:
    """Calls a function a few times, and from then on replays its GPU work, which rewrites the same result.

    The function must keep all of its changing inputs and state in tensors at fixed addresses.
    """

    def __init__(self, function: Callable[[], Result], device: torch.device) -> None:
        self._function, self._device, self._stream = function, device, torch.cuda.Stream(device)
        self._call_count, self._graph = 0, torch.cuda.CUDAGraph()

    def __call__(self) -> Result:
        self._call_count += 1
        with torch.cuda.device(self._device):
            if self._call_count <= _WARM_UP_CALL_COUNT:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    result = self._function()
                torch.cuda.current_stream().wait_stream(self._stream)
                return result
            if self._call_count == _WARM_UP_CALL_COUNT + 1:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._result = self._function()
            self._graph.replay()
        return self._result

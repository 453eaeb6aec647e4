"""The CPU back end: float32 vector code from LLVM, with one environment in each lane."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from locomotion.compiler.backend import Stage
from locomotion.compiler.backends.cpu.jit import load_function
from locomotion.compiler.backends.cpu.lowering import lower_trace
from locomotion.compiler.backends.cpu.target import get_host_target
from locomotion.compiler.backends.cpu.threads import get_address, launch
from locomotion.compiler.backends.parallel import submit_trace
from locomotion.compiler.tracing import Buffer, KernelFunction, Trace, differentiate_trace, trace_function

_MIN_OPERATIONS_PER_THREAD = 400_000  # fewer vector operations take less time than waking a thread


@dataclass(frozen=True, eq=False)
class CpuKernel:
    make_traces: Callable[[], tuple[Trace, ...]]
    """Traces the forward kernel again, and any backward one, for another back end. Traces are too large to keep."""
    addresses: list[Future[int]]
    """Of the forward function, and of any backward one."""
    field_count: int
    output_row_count: int
    tape_row_count: int
    arrays: list[np.ndarray]
    """What it gathers from, in float32."""
    array_addresses: np.ndarray
    operation_count: int
    """Of the forward kernel, with one iteration of any loop."""
    has_loop: bool


@dataclass(frozen=True)
class CpuBackend:
    num_envs: int
    thread_count: int = 1

    def allocate(self, row_count: int) -> np.ndarray:
        """Rows start on cache lines, an odd number of lines apart, so that they map to different cache sets."""
        stride = 16 * (-(-self.num_envs // 16) | 1)
        memory = np.empty(row_count * stride + 16, np.float32)
        offset = -get_address(memory) % 64 // memory.itemsize
        return memory[offset : offset + row_count * stride].reshape(row_count, stride)

    @staticmethod
    def compile(function: KernelFunction, field_names: Sequence[str], *, differentiable: bool = False) -> CpuKernel:
        def make_traces() -> tuple[Trace, ...]:
            trace = trace_function(function, field_names)
            return differentiate_trace(trace) if differentiable else (trace,)

        trace, *_ = traces = make_traces()
        arrays = [np.array(array, np.float32, order="C") for array in trace.graph.arrays]
        addresses = np.array([*map(get_address, arrays), 0], np.int64)
        row_counts = trace.count_rows(Buffer.OUTPUTS), trace.count_rows(Buffer.TAPE)
        return CpuKernel(
            make_traces,
            [submit_trace(_load_trace, x) for x in traces],
            len(field_names),
            *row_counts,
            arrays,
            addresses,
            len(trace.live_nodes),
            bool(trace.graph.loop_outputs),
        )

    def link(self, stages: Sequence[Stage]) -> "CpuProgram":
        return CpuProgram(self, stages)


def _load_trace(trace: Trace) -> int:
    return load_function(trace.compute_cache_key(), lambda: lower_trace(trace, get_host_target()))


class CpuProgram:
    """Each block of environments runs all the stages in one native call, while its columns are in the cache."""

    def __init__(self, backend: CpuBackend, stages: Sequence[Stage]) -> None:
        self._backend, self._stages = backend, stages  # the descriptors point into the stages' arrays
        self._output_row_count = max(stage.kernel.output_row_count for stage in stages)
        *tape_rows, self.tape_row_count = itertools.accumulate((s.kernel.tape_row_count for s in stages), initial=0)
        descriptors = np.array(list(map(_describe_stage, stages, tape_rows)), np.int64)
        self._backward_descriptors = descriptors[::-1].copy()
        self._backward_descriptors[:, 0] = [stage.kernel.addresses[-1].result() for stage in reversed(stages)]
        operation_count = sum(
            stage.kernel.operation_count
            * (len(stage.items) if stage.kernel.has_loop and stage.items is not None else 1)
            for stage in stages
        )
        block_count = backend.num_envs // get_host_target().lanes
        self._thread_count = max(
            1, min(backend.thread_count, block_count * operation_count // _MIN_OPERATIONS_PER_THREAD)
        )
        self._segments: list[tuple[Stage | None, np.ndarray]] = []
        """Runs of stage descriptors, each with its stage if that is run on a compacted buffer."""
        compacted = [stage if stage.is_sparse and not self.tape_row_count else None for stage in stages]
        for sparse_stage, indices in itertools.groupby(range(len(stages)), compacted.__getitem__):
            self._segments.append((sparse_stage, descriptors[list(indices)]))

    def run(self, state: np.ndarray, tape: np.ndarray | None = None) -> np.ndarray:
        backend = self._backend
        outputs = backend.allocate(self._output_row_count or 1)
        buffers = (state, outputs) if tape is None else (state, outputs, tape)
        for sparse_stage, descriptors in self._segments:
            if sparse_stage is None:
                launch(descriptors, buffers, backend.num_envs, self._thread_count)
            elif (env_ids := state[sparse_stage.mask_row, : backend.num_envs].nonzero()[0]).size:
                self._run_compacted(sparse_stage, descriptors, state, env_ids)
        return outputs

    def run_backward(
        self, state: np.ndarray, tape: np.ndarray, state_gradients: np.ndarray, output_gradients: np.ndarray
    ) -> None:
        buffers = (state, state, tape, state_gradients, output_gradients)  # no backward kernel accesses the outputs
        launch(self._backward_descriptors, buffers, self._backend.num_envs, self._thread_count)

    def _run_compacted(self, stage: Stage, descriptors: np.ndarray, state: np.ndarray, env_ids: np.ndarray) -> None:
        """Packed together, the selected environments fill a few blocks instead of one block each."""
        row_count = max(stage.kernel.field_count, 1 + (stage.mask_row or 0))
        subset = CpuBackend(len(env_ids)).allocate(row_count)
        subset[:] = state[:row_count].take(env_ids.take(np.arange(subset.shape[1]), mode="wrap"), axis=1)
        launch(descriptors, (subset,), len(env_ids), self._thread_count)
        state[:row_count, env_ids] = subset[:, : len(env_ids)]


def _describe_stage(stage: Stage, tape_row: int) -> list[int]:
    """Return the values of `lowering.StageField`."""
    items = (0, 0) if stage.items is None else (get_address(stage.items), len(stage.items))
    mask_row = -1 if stage.mask_row is None else stage.mask_row
    return [stage.kernel.addresses[0].result(), mask_row, tape_row, *items, get_address(stage.kernel.array_addresses)]

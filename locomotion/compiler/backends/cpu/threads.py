"""Run a sequence of kernels over all blocks of environments, on several threads.

Each thread starts on its own partition of the blocks, which is still in its cache from the last step, and then steals
from the other partitions. A thread that wakes late therefore delays no other.
"""

import ctypes
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from locomotion.compiler.backends.cpu.jit import load_function
from locomotion.compiler.backends.cpu.lowering import KERNEL_TYPE, StageField
from locomotion.compiler.backends.cpu.target import get_host_target
from locomotion.compiler.backends.lowering import INT64, POINTER, load_entry

# A job is an array of int64: these fields, the buffers' addresses, then a cache line for each partition's counter.
_DONE_COUNT, _BLOCK_COUNT, _THREAD_COUNT, _STRIDE, _NUM_ENVS, _STAGES, _STAGE_COUNT, _BUFFERS = range(8)
_COUNTERS, _CACHE_LINE = 16, 8
_SPIN_COUNT = 100_000  # tens of microseconds: time for another thread to finish its last block

_requests: queue.SimpleQueue[tuple[ctypes.Array[ctypes.c_int64], int]] = queue.SimpleQueue()
_worker_threads: list[threading.Thread] = []


def launch(stage_descriptors: np.ndarray, buffers: Sequence[np.ndarray], num_envs: int, thread_count: int) -> None:
    """`stage_descriptors` has shape (stages, `StageField`), and `buffers` are in the order of `Buffer`."""
    block_count = -(-num_envs // get_host_target().lanes)
    thread_count = min(thread_count, block_count)
    job = (ctypes.c_int64 * (_COUNTERS + _CACHE_LINE * thread_count))(
        *(0, block_count, thread_count, buffers[0].shape[1], num_envs),
        *(get_address(stage_descriptors), len(stage_descriptors), *map(get_address, buffers)),
    )
    while len(_worker_threads) < thread_count - 1:
        _worker_threads.append(threading.Thread(target=_run_worker, daemon=True, name="locomotion-kernel"))
        _worker_threads[-1].start()
    try:
        for thread_index in range(1, thread_count):
            _requests.put((job, thread_index))
    finally:  # even on Ctrl-C, the buffers must outlive the workers' use of them
        _load_driver()(job, 0, _SPIN_COUNT)
        while job[_DONE_COUNT] < block_count:
            time.sleep(1e-5)


def get_address(array: np.ndarray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))  # several times faster than `array.ctypes.data`


def _run_worker() -> None:
    while True:
        _load_driver()(*_requests.get(), 0)


def _reset_thread_pool() -> None:
    global _requests
    _requests = queue.SimpleQueue()
    _worker_threads.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_thread_pool)


@functools.cache
def _load_driver() -> Callable[..., None]:
    """Return `driver(job, thread_index, spin_count)`, which runs blocks until none is left, then spins for the rest."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    return signature(load_function("driver", _build_driver))


@contextmanager
def _emit_while_below(builder: ir.IRBuilder, emit_next: Callable[[], ir.Value], limit: ir.Value) -> Iterator[ir.Value]:
    condition, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(condition)
    builder.position_at_end(condition)
    value = emit_next()
    builder.cbranch(builder.icmp_signed("<", value, limit), body, after)
    builder.position_at_end(body)
    yield value
    builder.branch(condition)
    builder.position_at_end(after)


def _build_driver() -> ir.Module:
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, INT64, INT64]), "run")
    job, thread_index, spin_count = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    visited_partition_count, stage_counter, spin_counter = (builder.alloca(INT64) for _ in range(3))
    builder.store(INT64(0), visited_partition_count)
    builder.store(INT64(0), spin_counter)

    def get_entry(table: ir.Value, index: ir.Value) -> ir.Value:
        return builder.gep(table, [index], source_etype=INT64)

    def increment_atomically(counter: ir.Value) -> ir.Value:
        return builder.atomic_rmw("add", counter, INT64(1), "acq_rel")

    def increment(counter: ir.Value) -> ir.Value:
        value = builder.load(counter)
        builder.store(builder.add(value, INT64(1)), counter)
        return value

    block_count, thread_count, stride, num_envs, stage_count = (
        load_entry(builder, job, field) for field in (_BLOCK_COUNT, _THREAD_COUNT, _STRIDE, _NUM_ENVS, _STAGE_COUNT)
    )
    stages, done_count = load_entry(builder, job, _STAGES, POINTER), get_entry(job, INT64(_DONE_COUNT))
    with _emit_while_below(builder, lambda: increment(visited_partition_count), thread_count) as visited:
        partition = builder.urem(builder.add(thread_index, visited), thread_count)
        start, end = (
            builder.udiv(builder.mul(block_count, builder.add(partition, INT64(k))), thread_count) for k in (0, 1)
        )
        claimed = get_entry(job, builder.add(INT64(_COUNTERS), builder.mul(partition, INT64(_CACHE_LINE))))
        with _emit_while_below(builder, lambda: builder.add(start, increment_atomically(claimed)), end) as block:
            column = builder.mul(block, INT64(get_host_target().lanes))
            builder.store(INT64(0), stage_counter)
            with _emit_while_below(builder, lambda: increment(stage_counter), stage_count) as stage_index:
                stage = get_entry(stages, builder.mul(stage_index, INT64(len(StageField))))
                kernel = builder.inttoptr(load_entry(builder, stage, StageField.KERNEL), KERNEL_TYPE.as_pointer())
                builder.call(kernel, [get_entry(job, INT64(_BUFFERS)), stage, column, stride, num_envs])
            increment_atomically(done_count)
    with _emit_while_below(builder, lambda: increment(spin_counter), spin_count):
        is_done = builder.icmp_signed(">=", builder.load_atomic(done_count, "acquire", 8, typ=INT64), block_count)
        with builder.if_then(is_done):
            builder.ret_void()
    builder.ret_void()
    return module

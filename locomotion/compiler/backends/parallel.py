"""Generate the code of large kernels on other cores, while Python traces the next ones."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from locomotion.compiler.tracing import Trace

_MIN_PARALLEL_NODE_COUNT = 25_000  # a smaller trace compiles in about the time that a process takes to start
_MIN_PARALLEL_IR_LENGTH = 80 * _MIN_PARALLEL_NODE_COUNT


def get_cpu_count() -> int:
    return getattr(os, "process_cpu_count", os.cpu_count)() or 1  # GPU machines can have Python 3.12


_threads = ThreadPoolExecutor(get_cpu_count())


def submit_trace[Result](compile_trace: Callable[[Trace], Result], trace: Trace) -> Future[Result]:
    """Call `compile_trace`: in the background if the trace is large, and otherwise now."""
    if len(trace.live_nodes) >= _MIN_PARALLEL_NODE_COUNT and get_cpu_count() > 1:
        return _threads.submit(compile_trace, trace)
    future = Future[Result]()
    future.set_result(compile_trace(trace))
    return future


def run_code_generator(emit: Callable[[str], bytes], module_ir: str) -> bytes:
    """A large module gets its own process, since llvmlite allows one call at a time in each."""
    if len(module_ir) < _MIN_PARALLEL_IR_LENGTH or get_cpu_count() == 1:
        return emit(module_ir)
    from locomotion.processes import make_process_pool

    with make_process_pool(1) as pool:
        return pool.submit(emit, module_ir).result()

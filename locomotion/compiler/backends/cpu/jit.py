"""Compile LLVM IR to machine code through the cache, and load it into this process."""

import functools
import hashlib
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm
from llvmlite import ir

from locomotion.compiler.backends.cpu.target import get_host_target
from locomotion.compiler.backends.lowering import describe_generator
from locomotion.compiler.backends.parallel import run_code_generator
from locomotion.compiler.cache import load_or_create

_lock = threading.Lock()
_loaded: dict[str, llvm.ExecutionEngine] = {}


def load_function(cache_key: str, build_module: Callable[[], ir.Module]) -> int:
    """Return the address of the module's function `run`. `cache_key` must determine the whole module."""
    key = hashlib.sha256(f"{_describe_toolchain()}{cache_key}".encode()).hexdigest()
    code = (
        None if key in _loaded else load_or_create(key, lambda: run_code_generator(_emit_object, str(build_module())))
    )
    with _lock:
        if key not in _loaded:
            # llvmlite's memory manager keeps code within 32-bit reach of its constants. LLVM's own may not, and aborts.
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), get_host_target().make_machine(), use_lmm=True)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[key] = engine
        return _loaded[key].get_function_address("run")


@functools.cache
def _describe_toolchain() -> str:
    return repr((llvm.get_process_triple(), get_host_target(), describe_generator(Path(__file__).parent)))


def _emit_object(module_ir: str) -> bytes:
    parsed = llvm.parse_assembly(module_ir)
    parsed.verify()
    return get_host_target().make_machine().emit_object(parsed)

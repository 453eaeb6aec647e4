"""Lower a trace to LLVM IR for one block of environments.

The function is `run(buffers, stage, column, stride, num_envs)`. `buffers` has a pointer for each `Buffer`, and `stage`
has the `StageField` entries.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from llvmlite import ir

from locomotion.compiler.backends.cpu.target import Target
from locomotion.compiler.backends.lowering import INT64, POINTER, Arguments, Lowering, load_entry
from locomotion.compiler.backends.splitting import SplitLowering
from locomotion.compiler.tracing import Buffer, Trace

KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [POINTER, POINTER, INT64, INT64, INT64])
_MAX_UNSPLIT_NODE_COUNT = 15_000  # a smaller trace runs a tenth faster as one function
_PERMUTES = {"avx512f": "llvm.x86.avx512.permvar.sf.512", "avx2": "llvm.x86.avx2.permps"}


class StageField(IntEnum):
    """The int64 entries of a stage descriptor."""

    KERNEL = 0
    MASK_ROW = 1
    """Negative for no mask."""
    TAPE_ROW = 2
    ITEMS = 3
    ITEM_COUNT = 4
    ARRAYS = 5


def lower_trace(trace: Trace, target: Target) -> ir.Module:
    function = ir.Function(ir.Module(), KERNEL_TYPE, "run")
    buffers, stage, *block = function.args
    is_large = len(trace.live_nodes) > _MAX_UNSPLIT_NODE_COUNT
    lowering = (_SplitVectorLowering if is_large else _VectorLowering)(trace, target, function)
    pointers = [load_entry(lowering.builder, buffers, buffer, POINTER) for buffer in Buffer]
    entries = (
        load_entry(lowering.builder, stage, field, POINTER if field in (StageField.ITEMS, StageField.ARRAYS) else INT64)
        for field in list(StageField)[1:]
    )
    return lowering.emit_body(Arguments(pointers, *block, *entries))


class _VectorLowering(Lowering):
    def __init__(self, trace: Trace, target: Target, function: ir.Function) -> None:
        super().__init__(trace, target.lanes, function)
        self.permute = next((name for feature, name in _PERMUTES.items() if feature in target.features), None)

    def _emit_lookup(self, table: Sequence[float], index: ir.Value) -> ir.Value:
        """Select from a constant table, one register at a time if the CPU can permute lanes."""
        width = self.lanes if self.permute else 1
        result = None
        for start in range(0, len(table), width):
            chunk = self.floats(np.resize(np.array(table[start : start + width], np.float32), self.lanes).tolist())
            if self.permute:
                chunk = self._call(self.permute, [chunk, index])
            in_chunk = self.builder.icmp_signed(">=", index, self._get_integers(start))
            result = chunk if result is None else self.builder.select(in_chunk, chunk, result)
        return result


class _SplitVectorLowering(SplitLowering, _VectorLowering):
    chunk_node_count = 400

"""Lower a trace for one environment in each thread, and generate its PTX.

The kernel is `run`, and each of its `ARGUMENT_COUNT` arguments is a 64-bit integer: the addresses of the buffers, then
`stride`, `num_envs`, `mask_row`, `tape_row`, `items`, `item_count` and `arrays`.
"""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from locomotion.compiler.backends.lowering import FLOAT, INT32, INT64, Arguments, Lowering, describe_generator
from locomotion.compiler.backends.parallel import run_code_generator
from locomotion.compiler.backends.splitting import SplitLowering
from locomotion.compiler.cache import load_or_create
from locomotion.compiler.graph import Node
from locomotion.compiler.tracing import Buffer, Trace

ARGUMENT_COUNT = len(Buffer) + 7
MIN_COMPUTE_CAPABILITY = (7, 5)
"""The driver compiles this PTX for any later device."""
_TRIPLE, _GLOBAL_ADDRESS_SPACE, _LOCAL_ADDRESS_SPACE = "nvptx64-nvidia-cuda", 1, 5
_MAX_UNSPLIT_NODE_COUNT = 15_000  # a smaller trace nearly fits in registers
# Within 2 units in the last place. IEEE rounding would take a subroutine for each.
_APPROXIMATE_INTRINSICS = {"divide": "llvm.nvvm.div.approx.ftz.f", "sqrt": "llvm.nvvm.sqrt.approx.ftz.f"}


def generate_ptx(trace: Trace) -> bytes:
    key = hashlib.sha256(f"{_describe_toolchain()}{trace.compute_cache_key()}".encode()).hexdigest()
    return load_or_create(key, lambda: run_code_generator(_emit_ptx, str(lower_trace(trace))))


def lower_trace(trace: Trace, *, for_host: bool = False) -> ir.Module:
    """With `for_host`, the function runs on the CPU, and takes its environment's index as a last argument."""
    signature = ir.FunctionType(ir.VoidType(), [INT64] * (ARGUMENT_COUNT + for_host))
    function = ir.Function(ir.Module(), signature, "run")
    function.calling_convention = "" if for_host else "ptx_kernel"
    is_large = len(trace.live_nodes) > _MAX_UNSPLIT_NODE_COUNT
    lowering = (_SplitThreadLowering if is_large else _ThreadLowering)(trace, function, for_host)
    builder, column = lowering.builder, function.args[-1] if for_host else lowering.emit_thread_index()
    *buffers, stride, num_envs, mask_row, tape_row, items, item_count, arrays = function.args[:ARGUMENT_COUNT]
    with builder.if_then(builder.icmp_signed(">=", column, num_envs)):
        builder.ret_void()
    *buffers, items, arrays = (builder.inttoptr(x, lowering.pointer_type) for x in (*buffers, items, arrays))
    return lowering.emit_body(
        Arguments(buffers, column, stride, num_envs, mask_row, tape_row, items, item_count, arrays)
    )


class _ThreadLowering(Lowering):
    def __init__(self, trace: Trace, function: ir.Function, for_host: bool) -> None:
        super().__init__(trace, 1, function)
        self._intrinsics = {} if for_host else _APPROXIMATE_INTRINSICS
        self.pointer_type = ir.PointerType(addrspace=0 if for_host else _GLOBAL_ADDRESS_SPACE)
        self.stack_address_space = 0 if for_host else _LOCAL_ADDRESS_SPACE
        self._tables: dict[Sequence[float], ir.GlobalVariable] = {}

    def emit_thread_index(self) -> ir.Value:
        block, block_size, thread = (
            self._call_scalar(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32, []) for name in ("ctaid", "ntid", "tid")
        )
        return self.builder.zext(self.builder.add(self.builder.mul(block, block_size), thread), INT64)

    def _emit(self, node: Node) -> ir.Value:
        if name := self._intrinsics.get(node.operation):
            operands = [self.builder.extract_element(self._get_value(x), INT32(0)) for x in node.operands]
            return self._broadcast(self._call_scalar(name, FLOAT, operands))
        return super()._emit(node)

    def _emit_lookup(self, table: Sequence[float], index: ir.Value) -> ir.Value:
        builder = self.builder
        if table not in self._tables:
            values = ir.ArrayType(FLOAT, len(table))(np.array(table, np.float32).tolist())
            variable = ir.GlobalVariable(
                self.module, values.type, f"table{len(self._tables)}", self.pointer_type.addrspace
            )
            variable.initializer, variable.global_constant, variable.linkage = values, True, "internal"
            self._tables[table] = variable
        offset, last = builder.extract_element(index, INT32(0)), INT32(len(table) - 1)
        offset = builder.select(builder.icmp_unsigned("<", offset, last), offset, last)  # NaN gives any index
        return self._broadcast(builder.load(builder.gep(self._tables[table], [INT32(0), offset]), typ=FLOAT))

    def _call_scalar(self, name: str, result_type: ir.Type, operands: list[ir.Value]) -> ir.Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(result_type, [operand.type for operand in operands]), name)
        return self.builder.call(self.module.globals[name], operands)


class _SplitThreadLowering(SplitLowering, _ThreadLowering):
    chunk_node_count = 1000


@functools.cache
def _describe_toolchain() -> str:
    return describe_generator(Path(__file__).parent)


def _emit_ptx(module_ir: str) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine("sm_{}{}".format(*MIN_COMPUTE_CAPABILITY), opt=1)
    parsed = llvm.parse_assembly(module_ir)
    parsed.triple, parsed.data_layout = _TRIPLE, str(machine.target_data)
    parsed.verify()
    return machine.emit_assembly(parsed).encode()

"""Lower a trace's operations to LLVM IR on vectors, with one environment in each lane. Back ends add the entry."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numpy as np
from llvmlite import ir

from locomotion.compiler.graph import LoopRegion, Node, Scalar
from locomotion.compiler.tracing import Address, Buffer, Trace

FLOAT, INT32, INT64, POINTER = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.PointerType()
_FLOAT_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTEGER_ARITHMETIC = {"xor": "xor", "shift_right": "lshr", "integer_multiply": "mul"}
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


class Arguments(NamedTuple):
    """A kernel's arguments as IR values: pointers, and 64-bit integers."""

    buffers: Sequence[ir.Value]
    """In the order of `Buffer`. Their float32 rows are `stride` elements apart."""
    column: ir.Value
    """The environment in the first lane."""
    stride: ir.Value
    num_envs: ir.Value
    mask_row: ir.Value
    """Negative for no mask."""
    tape_row: ir.Value
    items: ir.Value
    item_count: ir.Value
    arrays: ir.Value
    """A table of the addresses of the arrays that the kernel gathers from."""


def describe_generator(backend_directory: Path) -> str:
    """Return the part of a cache key that changes with the code generator."""
    paths = [path for x in (Path(__file__).parent, backend_directory) for path in sorted(x.glob("*.py"))]
    return repr((llvmlite.__version__, [path.read_text(encoding="utf-8") for path in paths]))


def load_entry(builder: ir.IRBuilder, table: ir.Value, index: int, entry_type: ir.Type = INT64) -> ir.Value:
    """Load from a table of 64-bit entries."""
    return builder.load(builder.gep(table, [INT64(int(index))], source_etype=INT64), typ=entry_type)


class Lowering(ABC):
    def __init__(self, trace: Trace, lanes: int, function: ir.Function) -> None:
        self.trace, self.lanes, self.module = trace, lanes, function.module
        self.floats, self.ints = ir.VectorType(FLOAT, self.lanes), ir.VectorType(INT32, self.lanes)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.values: dict[int, ir.Value] = {}
        self.iteration = INT64(0)

    def emit_body(self, arguments: Arguments) -> ir.Module:
        builder = self.builder
        self._bind_arguments(arguments)
        mask, lane_bits = self._emit_mask(), ir.IntType(self.lanes)
        with builder.if_then(builder.icmp_unsigned("==", builder.bitcast(mask, lane_bits), lane_bits(0))):
            builder.ret_void()
        before, inside, after = ([node for node in self.trace.live_nodes if node.region == r] for r in LoopRegion)
        self._emit_nodes(before)
        if inside:
            self._emit_loop(inside)
        self._emit_nodes(after)
        for address, result in self.trace.stores.items():
            pointer, value = self._get_pointer(address), self._get_value(result)
            if self.lanes > 1 and address[0] in (Buffer.STATE, Buffer.STATE_GRADIENTS):
                value = builder.select(mask, value, builder.load(pointer, typ=self.floats, align=4))
            builder.store(value, pointer, align=4)
        builder.ret_void()
        return self.module

    def _bind_arguments(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self.bases = [self.builder.gep(x, [arguments.column], source_etype=FLOAT) for x in arguments.buffers]
        self.bases[Buffer.TAPE] = self._offset_rows(Buffer.TAPE, arguments.tape_row)

    def _emit_mask(self) -> ir.Value:
        """Select the lanes that hold an environment, and in which any mask field is positive."""
        builder = self.builder
        remaining = self._broadcast(builder.trunc(builder.sub(self.arguments.num_envs, self.arguments.column), INT32))
        in_range = builder.icmp_signed("<", self.ints(list(range(self.lanes))), remaining)
        row = self.arguments.mask_row
        is_unmasked = builder.icmp_signed("<", row, INT64(0))
        pointer = self._offset_rows(Buffer.STATE, builder.select(is_unmasked, INT64(0), row))
        field = builder.select(is_unmasked, self._get_value(1.0), builder.load(pointer, typ=self.floats, align=4))
        return builder.and_(in_range, builder.fcmp_ordered(">", field, self._get_value(0.0)))

    def _emit_nodes(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._define(node, self._emit(node))

    def _define(self, node: Node, value: ir.Value) -> None:
        self.values[node.index] = value

    def _emit_loop(self, nodes: list[Node]) -> None:
        builder = self.builder
        entry, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        carries = [node for node in nodes if node.operation == "carry"]
        initial_values = [self._get_value(carry.operands[0]) for carry in carries]
        builder.branch(body)
        builder.position_at_end(body)
        self.iteration = builder.phi(INT64)
        self.iteration.add_incoming(INT64(0), entry)
        phis = [builder.phi(self.floats) for _ in carries]
        for carry, phi, initial_value in zip(carries, phis, initial_values, strict=True):
            phi.add_incoming(initial_value, entry)
            self._define(carry, phi)
        self._emit_nodes([node for node in nodes if node.operation != "carry"])
        for carry, phi in zip(carries, phis, strict=True):
            phi.add_incoming(self._get_value(carry.graph.loop_outputs[carry.index]), body)
        next_iteration = builder.add(self.iteration, INT64(1))
        self.iteration.add_incoming(next_iteration, body)
        builder.cbranch(builder.icmp_signed("<", next_iteration, self.arguments.item_count), body, after)
        builder.position_at_end(after)

    def _emit(self, node: Node) -> ir.Value:
        builder, operation = self.builder, node.operation
        if operation in _INTEGER_ARITHMETIC:
            return getattr(builder, _INTEGER_ARITHMETIC[operation])(*map(self._get_integers, node.operands))
        if operation == "gather":
            return self._emit_gather(node)
        operands = list(map(self._get_value, node.operands))
        match operation:
            case "input":
                return builder.load(self._get_pointer(self.trace.loads[node.index]), typ=self.floats, align=4)
            case "item":
                item = builder.gep(self.arguments.items, [self.iteration], source_etype=FLOAT)
                return self._broadcast(builder.load(item, typ=FLOAT))
            case "result":
                return self._get_value(node.graph.loop_outputs[node.operands[0].index])
            case "add" | "subtract" | "multiply" | "divide":
                # Contraction is the only fast-math flag: NaN must propagate to flag a failed environment.
                return getattr(builder, _FLOAT_ARITHMETIC[operation])(*operands, flags=("contract",))
            case "negate":
                return builder.fneg(*operands, flags=("contract",))
            case "sqrt" | "fabs" | "rint":
                return self._call(f"llvm.{operation}.v{self.lanes}f32", operands)
            case "compare":
                return builder.fcmp_ordered(node.attribute, *operands)
            case "and" | "or" | "not":
                return getattr(builder, f"{operation}_")(*operands)
            case "select":
                return builder.select(*operands)
            case "ldexp":
                exponent = builder.shl(builder.fptosi(operands[1], self.ints), self._get_integers(_MANTISSA_BITS))
                return builder.bitcast(builder.add(builder.bitcast(operands[0], self.ints), exponent), self.floats)
            case "ilogb":  # of a positive number
                biased = builder.lshr(builder.bitcast(operands[0], self.ints), self._get_integers(_MANTISSA_BITS))
                return builder.sitofp(builder.sub(biased, self._get_integers(_EXPONENT_BIAS)), self.floats)
            case "index":
                return builder.fptosi(operands[0], self.ints)
            case "integer_to_float":
                return builder.sitofp(operands[0], self.floats)
            case "lookup":
                return self._emit_lookup(node.attribute, operands[0])
        raise NotImplementedError(f"the lowering lacks the operation {operation}")

    @abstractmethod
    def _emit_lookup(self, table: Sequence[float], index: ir.Value) -> ir.Value: ...

    def _emit_gather(self, node: Node) -> ir.Value:
        builder, (array_index, shape) = self.builder, node.attribute
        array = load_entry(builder, self.arguments.arrays, array_index, self.arguments.arrays.type)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        pairs = list(zip(node.operands, strides, strict=True))
        # Constant indices move the base, so that gathers from one row of a table share their variable offsets.
        base = builder.gep(
            array, [INT64(sum(int(i) * s for i, s in pairs if not isinstance(i, Node)))], source_etype=FLOAT
        )
        terms = [builder.mul(self._get_value(i), self._get_integers(s)) for i, s in pairs if isinstance(i, Node)]
        offsets, result = functools.reduce(builder.add, terms), self.floats(None)
        for lane in map(INT32, range(self.lanes)):
            pointer = builder.gep(base, [builder.extract_element(offsets, lane)], source_etype=FLOAT)
            result = builder.insert_element(result, builder.load(pointer, typ=FLOAT), lane)
        return result

    def _get_value(self, operand: Scalar) -> ir.Value:
        if isinstance(operand, Node):
            return self.values[operand.index]
        return self.floats(FLOAT(float(np.float32(operand))))

    def _get_integers(self, operand: Scalar) -> ir.Value:
        return self._get_value(operand) if isinstance(operand, Node) else self.ints(INT32(int(operand)))

    def _broadcast(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.VectorType(scalar.type, self.lanes)(None), scalar, INT32(0))
        return self.builder.shuffle_vector(first, first, self.ints(None))

    def _get_pointer(self, address: Address) -> ir.Value:
        return self._offset_rows(address[0], INT64(address[1]))

    def _offset_rows(self, buffer: Buffer, row: ir.Value) -> ir.Value:
        return self.builder.gep(self.bases[buffer], [self.builder.mul(self.arguments.stride, row)], source_etype=FLOAT)

    def _call(self, name: str, operands: list[ir.Value]) -> ir.Value:
        if name not in self.module.globals:
            ir.Function(self.module, ir.FunctionType(self.floats, [operand.type for operand in operands]), name)
        return self.builder.call(self.module.globals[name], operands)

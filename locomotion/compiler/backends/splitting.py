"""Lower a large trace as many small functions, since a code generator's time grows faster than a function's size."""

import itertools
from collections import defaultdict

from llvmlite import ir

from locomotion.compiler.backends.lowering import INT32, Arguments, Lowering
from locomotion.compiler.graph import LoopRegion, Node, Scalar
from locomotion.compiler.tracing import Buffer, Trace


class SplitLowering(Lowering):
    """A value that another chunk reads has a slot on the stack, where it would have been spilled to anyway."""

    chunk_node_count: int
    stack_address_space = 0

    def emit_body(self, arguments: Arguments) -> ir.Module:
        self._slots, self._types = _assign_slots(self.trace, self.chunk_node_count), dict[int, ir.Type]()
        self._is_in_chunk, self._slot_pointer_type = False, ir.PointerType(addrspace=self.stack_address_space)
        with self.builder.goto_entry_block():
            self._scratch = self.builder.alloca(ir.ArrayType(self.floats, 1 + max(self._slots.values())))
            if self.stack_address_space:
                self._scratch = self.builder.addrspacecast(self._scratch, self._slot_pointer_type)
        return super().emit_body(arguments)

    def _emit_nodes(self, nodes: list[Node]) -> None:
        caller = self.builder, self.arguments, self.bases, self._scratch, self.iteration
        inputs = [self._scratch, self.iteration, *self.arguments[1:], *self.arguments.buffers]
        self._is_in_chunk = True
        for chunk in itertools.batched(nodes, self.chunk_node_count):  # noqa: B911 - Python 3.12 has no `strict`
            function_type = ir.FunctionType(ir.VoidType(), [value.type for value in inputs])
            function = ir.Function(self.module, function_type, self.module.get_unique_name("chunk"))
            function.linkage = "private"
            function.attributes.add("noinline")
            function.args[0].add_attribute("noalias")
            caller[0].call(function, inputs)
            self._scratch, self.iteration, *arguments = function.args
            self.builder, self.values = ir.IRBuilder(function.append_basic_block()), {}
            self._bind_arguments(Arguments(arguments[-len(Buffer) :], *arguments[: -len(Buffer)]))
            super()._emit_nodes(list(chunk))
            self.builder.ret_void()
        self.builder, self.arguments, self.bases, self._scratch, self.iteration = caller
        self._is_in_chunk = False

    def _define(self, node: Node, value: ir.Value) -> None:
        super()._define(node, value)
        if node.index in self._slots:
            self._types[node.index] = value.type
            self.builder.store(value, self._get_slot_pointer(node))

    def _get_value(self, operand: Scalar) -> ir.Value:
        if isinstance(operand, Node) and not (self._is_in_chunk and operand.index in self.values):
            self.values[operand.index] = self.builder.load(
                self._get_slot_pointer(operand), typ=self._types[operand.index]
            )
        return super()._get_value(operand)

    def _get_slot_pointer(self, node: Node) -> ir.Value:
        pointer = self.builder.gep(self._scratch, [INT32(self._slots[node.index])], source_etype=self.floats)
        pointer.type = self._slot_pointer_type  # not the allocation's, since masks are stored there too
        return pointer


def _assign_slots(trace: Trace, chunk_node_count: int) -> dict[int, int]:
    """Return the slot of each value that outlives its chunk, by node index. Reusing slots keeps them in the cache."""
    carries = [node for node in trace.live_nodes if node.operation == "carry"]
    regions = ([x for x in trace.live_nodes if x.region == r and x.operation != "carry"] for r in LoopRegion)
    chunks = [chunk for nodes in regions for chunk in itertools.batched(nodes, chunk_node_count)]  # noqa: B911
    last_uses: dict[int, int] = {}
    for chunk_index, chunk in enumerate(chunks):
        for node in chunk:
            for operand in (x for x in node.operands if isinstance(x, Node)):
                is_repeated = node.region == LoopRegion.INSIDE and operand.region != node.region
                last_uses[operand.index] = max(
                    last_uses.get(operand.index, 0), len(chunks) if is_repeated else chunk_index
                )
    loop_values = [x for carry in carries for x in (carry.operands[0], trace.graph.loop_outputs[carry.index])]
    last_uses |= {x.index: len(chunks) for x in (*trace.stores.values(), *loop_values) if isinstance(x, Node)}

    slots, free_slots, releases = {x.index: slot for slot, x in enumerate(carries)}, list[int](), defaultdict(list)
    new_slots = itertools.count(len(carries))
    for chunk_index, chunk in enumerate(chunks):
        for node in chunk:
            if (last_use := last_uses.get(node.index, 0)) > chunk_index:
                slots[node.index] = free_slots.pop() if free_slots else next(new_slots)
                releases[last_use].append(slots[node.index])
        free_slots += releases.pop(chunk_index, [])
    return slots

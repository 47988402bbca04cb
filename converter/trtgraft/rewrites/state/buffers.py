"""Turn a decoder whose caches grow into one that writes into buffers of a fixed size.

    present = Concat(past[P], new[S])  ->  present = ScatterND(past[N], P + Range(S), new)

P comes from a new input, and the mask covers all N positions.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from trtgraft.core.errors import ConversionError
from trtgraft.core.interface import CACHE_LENGTH_INPUT
from trtgraft.core.state import State
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import ancestors
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.builder import Builder, CannotLowerError, Replacement, Value
from trtgraft.graph.formulas.caches import written_at
from trtgraft.graph.io.load import Model
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, Tensor, op_of, past_identities
from trtgraft.rewrites.lowering import layers, numeric
from trtgraft.rewrites.lowering.numeric.fused import grouped
from trtgraft.rewrites.state.dimensions import Dimensions
from trtgraft.rewrites.state.positions import Growth, at_true_positions

_GROUPED = "com.microsoft.GroupQueryAttention"
_FUSED = {"Attention", "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"}
_WAY_OUT = "Convert without --kv-cache: a session then keeps a cache that grows."


def with_buffers(model: Model, state: State) -> Model:
    """Return the model with the interface that `state`, with its capacity, describes."""
    assert state.capacity and state.tokens
    dimensions = Dimensions(state, {spec.name: spec for spec in model.inputs})
    try:
        if state.switch:
            raise CannotLowerError("it is a merged decoder, whose cache is inside a branch")
        for name in state.caches:
            if not state.has_batch_first(*(dimensions.inputs[n] for n in (name, state.tokens))):
                raise CannotLowerError(f"the first axis of {name!r} is not the batch")
        proto = edit(model.proto, model.folder, _spelled_out)
        proto = edit(proto, model.folder, lambda surgery: _Writer(surgery, dimensions).write())
    except CannotLowerError as reason:
        cause = f"--kv-cache cannot rewrite this model: {reason.cause}."
        raise ConversionError(cause, reason.remedy or _WAY_OUT) from None
    _declare(proto.graph, dimensions, state.capacity)
    return replace(model, proto=proto)


def _spelled_out(surgery: Surgery) -> onnx.ModelProto:
    """Take fused attention apart, so that its cache and its mask show. TensorRT fuses it again."""
    rules = {op: r for r in (*numeric.RULES, *layers.RULES) for op in _FUSED if op in r.ops}
    replace_nodes(surgery, lambda b: rules[op_of(b.node)].lower(b)[0], ops=_FUSED)
    return surgery.export()


class _Writer:
    def __init__(self, surgery: Surgery, dimensions: Dimensions) -> None:
        self._surgery, self._state = surgery, dimensions.state
        self._capacity = capacity = dimensions.state.capacity or 0
        new = dimensions.tokens if isinstance(dimensions.tokens, int) else 2
        lengths, model = sorted({1, 2, max(capacity - new, 1)}), surgery.export()
        self._growth = Growth(lengths, [infer(model, dimensions.example(n, new)) for n in lengths])
        self._buffers: dict[str, Tensor] = {}  # by the name of the stand-in

    def write(self) -> onnx.ModelProto:
        surgery, graph = self._surgery, self._surgery.graph
        inputs = {tensor.name: tensor for tensor in graph.inputs}
        length = surgery.new_variable(CACHE_LENGTH_INPUT, Fact(np.dtype(np.int64), (1,)))
        graph.inputs.append(length)
        b = Builder(surgery, graph.nodes[0], ())
        new = b.size(b.value(inputs[self._state.tokens]), 1)
        overstated = self._capacity - new
        for name, axis in self._state.caches.items():
            self._stand_in(b, inputs[name], axis, overstated)
        slack = b.scalar(overstated - b.value(length))
        places = b.unsqueeze(b.arange(new) + b.value(length), 0)
        replace_nodes(surgery, partial(self._rewritten, slack.tensor, places.tensor))
        graph.nodes = [*b.nodes, *graph.nodes]
        surgery.prune()
        for tensor in (t for t in ancestors(graph.outputs) if t.name in self._buffers):
            name = self._buffers[tensor.name].name
            raise CannotLowerError(f"it does more with {name!r} than to append to it")
        return surgery.export()

    def _stand_in(self, b: Builder, buffer: Tensor, axis: int, size: Value) -> None:
        """Give the cache's readers a tensor of its overstated shape. None may use its values."""
        readers, x = list(buffer.outputs), b.value(buffer)
        shape = b.vector(size if each == axis else b.size(x, each) for each in range(b.rank(x)))
        stand_in = b.Expand(b.constant(0, x.dtype), shape).tensor
        self._buffers[stand_in.name] = buffer
        for node in readers:
            for index in [index for index, each in enumerate(node.inputs) if each is buffer]:
                node.inputs[index] = stand_in

    def _buffer_behind(self, b: Builder, tensor: Tensor) -> Value | None:
        tensor = past_identities(tensor)
        if tensor.inputs and op_of(node := tensor.inputs[0]) == "Concat" and len(node.inputs) == 1:
            return self._buffer_behind(b, node.inputs[0])
        return b.value(self._buffers[tensor.name]) if tensor.name in self._buffers else None

    def _rewritten(self, slack: Tensor, places: Tensor, b: Builder) -> Replacement:
        op, operands = op_of(b.node), b.node.inputs
        if b.enclosing:
            return None
        if op == _GROUPED and (keys := self._buffer_behind(b, operands[3])):
            values = self._buffer_behind(b, operands[4]) or b.input(4)
            masks = (b.value(x) for x in b.surgery.graph.inputs if x.name == self._state.mask)
            buffers = grouped.Buffers(keys, values, b.value(places), next(masks, None))
            return grouped.spelled_out(b, buffers)
        if op == "Concat" and operands[1:] and (buffer := self._buffer_behind(b, operands[0])):
            axis, new = self._state.caches[buffer.tensor.name], list(map(b.value, operands[1:]))
            update = b.Concat(*new, axis=axis) if new[1:] else new[0]
            return written_at(b, buffer, update, b.value(places), axis)
        if op == "Softmax" and not self._state.mask and self._growth.of_axis(operands[0], -1):
            # With no mask, nothing else need hide the unfilled positions from the last token.
            is_filled = b.arange(self._capacity) < self._capacity - b.value(slack)
            return b.repeat(
                b.input(0) + b.Where(is_filled, b.constant(0, b.input(0).dtype), -np.inf)
            )
        return at_true_positions(b, self._growth, b.value(slack))


def _declare(graph: onnx.GraphProto, dimensions: Dimensions, capacity: int) -> None:
    """Give the inputs their new shapes, and forget the sizes that followed from the old ones."""
    del graph.value_info[:]
    inputs = {info.name: info for info in graph.input}
    for name, spec in dimensions.inputs.items():
        if spec.shape is not None:
            shape, kind = dimensions.shape_of(name, capacity, capacity), inputs[name].type
            kind.CopyFrom(onnx.helper.make_tensor_type_proto(kind.tensor_type.elem_type, shape))
    buffers = {p.output: p.input for p in dimensions.state.pairs if p.axis is not None}
    for info in graph.output:
        if info.name in buffers:
            info.type.CopyFrom(inputs[buffers[info.name]].type)
        for dim in () if info.name in buffers else info.type.tensor_type.shape.dim:
            if dim.dim_param not in ("", dimensions.batch, dimensions.tokens):
                dim.ClearField("dim_param")

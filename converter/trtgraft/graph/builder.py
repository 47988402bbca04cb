"""Write new nodes as formulas: `b.Where(x < 0, x * alpha, x)`.

Whatever depends only on small constants is computed on the spot, so one formula serves static and
dynamic shapes alike.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer_node
from trtgraft.graph.opsets.versions import require_opset_for
from trtgraft.graph.surgery import Node, Surgery, Tensor, operand, with_nested
from trtgraft.graph.value import Operand, Value

__all__ = ["END", "Builder", "CannotLowerError", "Operand", "Replacement", "Value"]

END = int(np.iinfo(np.int64).max)
_LONGEST_PREFIX = 200  # names nest as rules lower what other rules emit


class CannotLowerError(Exception):
    """A rule declines its node. `cause` says why, and `remedy` gives the user a way out."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__("; ".join(filter(None, (cause, remedy))))
        self.cause, self.remedy = cause, remedy


class Builder:
    """Collects the nodes that will replace `node`. Every ONNX operator is a method: `b.Abs(x)`."""

    may_raise_opset = True  # Turn it off for formulas that are valid in every opset.

    def __init__(self, surgery: Surgery, node: Node, enclosing: Sequence[Node]) -> None:
        self.surgery = surgery
        self.node = node
        self.enclosing = enclosing  # the If, Loop and Scan nodes around it, outermost first
        self.nodes: list[Node] = []

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.emit, op)

    def value(self, tensor: Tensor) -> Value:
        return Value(self, tensor)

    def input(self, index: int) -> Value:
        return Value(self, self.node.inputs[index])

    def optional(self, index: int) -> Value | None:
        tensor = operand(self.node, index)
        return None if tensor is None else Value(self, tensor)

    def inputs(self) -> list[Value | None]:
        return [self.optional(index) for index in range(len(self.node.inputs))]

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return the node's attribute, with text as `str` and a tensor as an array."""
        for attribute in self.surgery.proto_of(self.node).attribute:
            if attribute.name == name:
                if attribute.HasField("t"):
                    return self.surgery.array_of(attribute.t)
                if attribute.strings:
                    return [text.decode() for text in attribute.strings]
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        return default

    def is_used(self, index: int) -> bool:
        """Does anything read the node's output of this number?"""
        outputs = self.node.outputs
        named = index < len(outputs) and bool(outputs[index].name)
        return named and (bool(outputs[index].outputs) or self.is_returned(index))

    def is_returned(self, index: int) -> bool:
        """Is that output one of its graph's outputs?"""
        graphs = self.enclosing[-1].subgraphs() if self.enclosing else [self.surgery.graph]
        return any(t is self.node.outputs[index] for graph in graphs for t in graph.outputs)

    def known(self, x: Value) -> Array | None:
        """Return the values of a constant of any size, or None for a tensor that is computed."""
        return self.surgery.values_of(x.tensor)

    def needs_constant(self, x: Value, role: str) -> Array:
        if (values := self.known(x)) is None:
            raise CannotLowerError(f"its {role} is computed at run time; export it as a constant")
        return values

    def rank(self, x: Value) -> int:
        if x.fact.shape is None or x.dtype is None:
            raise CannotLowerError(
                f"the type or rank of {x.tensor.name!r} is unknown; give the model's inputs ranks"
            )
        return len(x.fact.shape)

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        name = self.surgery.names.fresh(f"{self.node.name}/constant")
        self.surgery.facts[name] = Fact.of_array(array)
        return Value(self, gs.Constant(name, array))

    def emit(self, op: str, *operands: Any, **attributes: Any) -> Value:
        """Add a node. Operands are Values, numbers or lists of int64, and any None is left out."""
        return self.emit_all(op, 1, *operands, **attributes)[0]

    def emit_all(self, op: str, count: int, *operands: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs."""
        return self.emit_like(onnx.helper.make_node(op, [], [], **attributes), operands, count)

    def repeat(self, *operands: Value | None, like: onnx.NodeProto | None = None) -> Value:
        """Add a copy of the node that is being replaced, or of `like`, with these operands."""
        return self.emit_like(like or self.surgery.proto_of(self.node), operands, 1)[0]

    def emit_like(self, like: onnx.NodeProto, operands: Sequence[Any], count: int) -> list[Value]:
        """Add a node with the operator and attributes of `like`, which has no subgraphs."""
        surgery = self.surgery
        proto = onnx.NodeProto(op_type=like.op_type, attribute=like.attribute)
        if like.domain:
            proto.domain, proto.overload = like.domain, like.overload
        typed = operands[1:] if proto.op_type == "Where" else operands
        dtype = next((operand.dtype for operand in typed if isinstance(operand, Value)), None)
        inputs = [
            gs.Variable.empty() if operand is None else self._as_value(operand, dtype).tensor
            for operand in operands
        ]
        while inputs and not inputs[-1].name:
            inputs.pop()
        proto.name = surgery.names.fresh(f"{self.node.name[-_LONGEST_PREFIX:]}/{proto.op_type}")
        proto.input.extend(tensor.name for tensor in inputs)
        proto.output.extend(surgery.names.fresh(f"{proto.name}_output") for _ in range(count))
        facts = infer_node(proto, surgery.facts, surgery.opset)
        if all(fact.value is not None for fact in facts):
            return [self.constant(fact.value) for fact in facts]
        if self.may_raise_opset:
            require_opset_for(proto, [surgery.fact(t).dtype for t in inputs], surgery.opset)
        outputs = list(map(surgery.new_variable, proto.output, facts))
        self.nodes.append(surgery.new_node(proto, inputs, outputs))
        return [Value(self, output) for output in outputs]

    def discard(self) -> None:
        """Forget what was emitted."""
        for node in with_nested(self.nodes):
            node.inputs.clear()
        self.nodes = []

    def _as_value(self, operand: Any, dtype: Any) -> Value:
        if isinstance(operand, Value):
            return operand
        return self.constant(operand, np.int64 if isinstance(operand, list) else dtype)

    def vector(self, parts: Iterable[Value | int]) -> Value:
        """Join numbers and shorter vectors into an int64 vector."""
        return self.Concat(*(p if isinstance(p, Value) else [p] for p in parts), axis=0)

    def size(self, x: Value, axis: int) -> Value:
        """Return the length of one axis, as a vector of one element."""
        known = x.fact.shape and x.fact.shape[axis]
        if isinstance(known, int):
            return self.constant([known], np.int64)
        return self.Gather(self.Shape(x), [axis])

    def shape(self, x: Value, axes: Iterable[int] | None = None) -> Value:
        """Return the lengths of some axes, or of all, as a vector. Known ones are constants."""
        if axes is None and x.fact.shape is None:
            return self.Shape(x)
        sizes = [self.size(x, a) for a in (range(self.rank(x)) if axes is None else axes)]
        return self.vector(sizes) if sizes else self.constant([], np.int64)

    def reshape(self, x: Value, parts: Iterable[Value | int]) -> Value:
        """Reshape to these sizes. From opset 14, a size of 0 means 0 and not the input's size."""
        parts = list(parts)
        shape = self.vector(parts) if parts else self.constant([], np.int64)
        inferred = any(isinstance(part, int) and part == -1 for part in parts)
        literal = self.surgery.opset >= 14 and not inferred
        result = self.Reshape(x, shape, allowzero=1 if literal else None)
        if result.fact.static_shape is None and (sizes := _sizes_in(parts)) is not None:
            symbols = result.fact.symbols if len(result.fact.dims) == len(sizes) else ()
            self.surgery.facts[result.tensor.name] = Fact(x.dtype, sizes, None, symbols)
        return result

    def scalar(self, x: Value) -> Value:
        return x if x.fact.shape == () else self.reshape(x, [])

    def arange(self, count: Value | int) -> Value:
        """Return the int64 numbers from 0 to `count` - 1."""
        stop = self.scalar(count) if isinstance(count, Value) else count
        return self.Range(self.constant(0, np.int64), stop, 1)

    def reduce(self, op: str, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
        if self.surgery.opset < (13 if op == "ReduceSum" else 18):
            return self.emit(op, x, axes=list(axes), keepdims=int(keep))
        return self.emit(op, x, list(axes), keepdims=int(keep))

    def slice(self, x: Value, axis: int, start: Value | int, stop: Value | int) -> Value:
        return self.Slice(x, self.vector([start]), self.vector([stop]), [axis])

    def unsqueeze(self, x: Value, axis: int) -> Value:
        if self.surgery.opset < 13:
            return self.Unsqueeze(x, axes=[axis])
        return self.Unsqueeze(x, [axis])

    def squeeze(self, x: Value, axis: int) -> Value:
        if self.surgery.opset < 13:
            return self.Squeeze(x, axes=[axis])
        return self.Squeeze(x, [axis])

    # Min and Max take integers only from opset 12.
    def at_least(self, x: Value, floor: Operand) -> Value:
        return self.Where(x < floor, floor, x)

    def at_most(self, x: Value, ceiling: Operand) -> Value:
        return self.Where(x > ceiling, ceiling, x)


def _sizes_in(parts: Sequence[Value | int]) -> tuple[int | None, ...] | None:
    """Return what is known of the shape that these parts spell."""
    sizes: list[int | None] = []
    for part in parts:
        if isinstance(part, int):
            sizes.append(part)
        elif part.fact.value is not None:
            sizes += part.fact.value.tolist()
        elif part.fact.static_shape:
            sizes += [None] * part.fact.static_shape[0]
        else:
            return None
    return tuple(size if size and size > 0 else None for size in sizes)


# An entry of None stands for an output that nothing reads.
Replacement = Value | Sequence[Value | None] | None

"""Write new nodes as formulas: `b.Where(x < 0, x * alpha, x)`.

Whatever depends only on small constants is computed on the spot, so one formula serves static and
dynamic shapes alike.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from trtgraft.graph.facts import Fact
from trtgraft.graph.infer import infer_node
from trtgraft.graph.protos import onnx_type
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor

END = int(np.iinfo(np.int64).max)
OLDEST_OPSET = 11


class OpsetTooOldError(Exception):
    """Formulas need OLDEST_OPSET; `graph.edit` upgrades the model and starts again."""


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a formula. A Python number beside it takes its type."""

    builder: "Builder"
    tensor: Tensor

    @property
    def fact(self) -> Fact:
        return self.builder.surgery.fact(self.tensor)

    @property
    def dtype(self) -> Any:
        return self.fact.dtype

    def to(self, dtype: Any) -> "Value":
        if self.dtype is not None and self.dtype == dtype:
            return self
        cast = self.builder.Cast(self, to=onnx_type(dtype))
        if cast.dtype is None:
            self.builder.surgery.retype(cast.tensor.name, np.dtype(dtype))
        return cast

    def __add__(self, other: "Operand") -> "Value":
        return self.builder.Add(self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.builder.Sub(self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self.builder.Sub(other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self.builder.Mul(self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        """ONNX's Div: integers round towards zero."""
        return self.builder.Div(self, other)

    def __mod__(self, other: "Operand") -> "Value":
        return self.builder.Mod(self, other)

    def __neg__(self) -> "Value":
        return self.builder.Neg(self)

    def __lt__(self, other: "Operand") -> "Value":
        return self.builder.Less(self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.builder.Greater(self, other)


Operand = Value | int | float


class Builder:
    """Collects the nodes that will stand in for `node`."""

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

    def constant(self, values: Any, dtype: Any = None) -> Value:
        array = np.asarray(values, dtype)
        name = self.surgery.names.fresh(f"{self.node.name}/constant")
        self.surgery.facts[name] = Fact.of_array(array)
        return Value(self, gs.Constant(name, array))

    def emit(self, op: str, *operands: Any, **attributes: Any) -> Value:
        """Operands are Values, numbers, or lists of int64. An attribute of None is left out."""
        return self._emit(onnx.helper.make_node(op, [], [], **attributes), operands)

    def repeat(self, *operands: Value, like: onnx.NodeProto | None = None) -> Value:
        """The node that is being replaced, or the one that it is to be `like`, on these operands."""
        original = like or self.surgery.proto_of(self.node)
        proto = onnx.NodeProto(op_type=original.op_type, attribute=original.attribute)
        if original.domain:
            proto.domain = original.domain
        return self._emit(proto, operands)

    def _emit(self, proto: onnx.NodeProto, operands: Sequence[Any]) -> Value:
        typed = operands[1:] if proto.op_type == "Where" else operands
        dtype = next((operand.dtype for operand in typed if isinstance(operand, Value)), None)
        inputs = [self._as_value(operand, dtype).tensor for operand in operands]
        proto.name = self.surgery.names.fresh(f"{self.node.name}/{proto.op_type}")
        proto.input.extend(tensor.name for tensor in inputs)
        proto.output.append(self.surgery.names.fresh(f"{proto.name}_output"))
        (fact,) = infer_node(proto, self.surgery.facts, self.surgery.opset)
        if fact.value is not None:
            return self.constant(fact.value)
        if self.surgery.opset < OLDEST_OPSET:
            raise OpsetTooOldError
        output = self.surgery.new_variable(proto.output[0], fact)
        self.nodes.append(self.surgery.new_node(proto, inputs, [output]))
        return Value(self, output)

    def _as_value(self, operand: Any, dtype: Any) -> Value:
        if isinstance(operand, Value):
            return operand
        return self.constant(operand, np.int64 if isinstance(operand, list) else dtype)

    def vector(self, parts: Iterable[Value | int]) -> Value:
        """An int64 vector, from numbers and shorter vectors."""
        return self.Concat(*(p if isinstance(p, Value) else [p] for p in parts), axis=0)

    def size(self, x: Value, axis: int) -> Value:
        """The length of one axis, as a vector of one."""
        known = x.fact.shape and x.fact.shape[axis]
        if isinstance(known, int):
            return self.constant([known], np.int64)
        return self.Gather(self.Shape(x), [axis])

    def slice(self, x: Value, axis: int, start: Value | int, stop: Value | int) -> Value:
        return self.Slice(x, self.vector([start]), self.vector([stop]), [axis])

    def unsqueeze(self, x: Value, axis: int) -> Value:
        if self.surgery.opset < 13:
            return self.Unsqueeze(x, axes=[axis])
        return self.Unsqueeze(x, [axis])

    # Min and Max take integers only from opset 12.
    def at_least(self, x: Value, floor: Operand) -> Value:
        return self.Where(x < floor, floor, x)

    def at_most(self, x: Value, ceiling: Operand) -> Value:
        return self.Where(x > ceiling, ceiling, x)


Replacement = Value | Sequence[Value] | None


def replace_nodes(surgery: Surgery, replace: Callable[[Builder], Replacement]) -> None:
    """Offer each node, in subgraphs too, to `replace`, which returns its new outputs or None."""
    _replace_in(surgery, surgery.graph, (), replace)


def _replace_in(
    surgery: Surgery,
    graph: Graph,
    enclosing: tuple[Node, ...],
    replace: Callable[[Builder], Replacement],
) -> None:
    nodes = []
    for node in graph.nodes:  # a rule may append to this list
        for subgraph in node.subgraphs():
            _replace_in(surgery, subgraph, (*enclosing, node), replace)
        builder = Builder(surgery, node, enclosing)
        results = replace(builder)
        if results is None:
            nodes.append(node)
            continue
        outputs = list(node.outputs)
        node.outputs.clear()
        node.inputs.clear()
        values = [results] if isinstance(results, Value) else results
        for output, result in zip(outputs, values, strict=False):
            if output.name:
                _connect(builder, result.tensor, output, graph)
        nodes += builder.nodes
    graph.nodes = nodes


def _connect(builder: Builder, result: Tensor, output: Tensor, graph: Graph) -> None:
    """Give `result` the old output's name. A needless Identity can cost TensorRT a copy."""
    surgery = builder.surgery
    fact = surgery.fact(result)
    if fact.value is not None and not any(output is kept for kept in graph.outputs):
        output.to_constant(fact.value)
        surgery.facts[output.name] = fact
    elif not result.outputs and builder.nodes and builder.nodes[-1].outputs[0] is result:
        builder.nodes[-1].outputs[0] = output
    else:
        proto = onnx.NodeProto(op_type="Identity", name=surgery.names.fresh(builder.node.name))
        builder.nodes.append(surgery.new_node(proto, [result], [output]))

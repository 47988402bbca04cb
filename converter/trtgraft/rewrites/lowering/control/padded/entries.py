"""Follow the arithmetic that a body does on sizes, one entry of a short vector at a time."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import add, sub

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.builder import Value
from trtgraft.graph.pattern import match, op
from trtgraft.graph.surgery import Node, op_of
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.sizes import ONE, Size

# PyTorch exports `expand` with its sizes passed through this.
_UNLESS_MINUS_ONE = op("Where", op("Equal", "sizes", "marker"), "ones", "sizes")


def follow_entries(scope: Scope, node: Node) -> bool:
    """Define the node's results if it computes sizes from sizes, and tell whether it does."""
    name, given = op_of(node), [tensor for tensor in node.inputs if tensor.name]
    if name in ("Shape", "Size"):
        sizes = scope.tensor(given[0]).sizes[node.attrs.get("start") : node.attrs.get("end")]
        entries = sizes if name == "Shape" else [scope.algebra.product(*sizes)]
        scope.define_entries(node.outputs[0], entries, [len(sizes)] * (name == "Shape"), np.int64)
        return True
    if name == "Where":
        return _unless_minus_one(scope, node)
    if not given or not all(map(scope.holds_entries, given)):
        return False
    if name in MOVERS or name == "Concat":
        return _moved(scope, node)
    operands = [_as_array(scope, index, node) for index in range(len(given))]
    dtype = scope.b.surgery.fact(node.outputs[0]).dtype
    if (result := _computed(scope, node, operands)) is None or dtype not in (np.int32, np.int64):
        return False
    scope.define_entries(node.outputs[0], list(result.flat), result.shape, dtype)
    return True


def _as_array(scope: Scope, index: int, node: Node) -> Array:
    tensor = node.inputs[index]
    return np.array(scope.entries(tensor), object).reshape(
        scope.value(tensor).fact.static_shape or ()
    )


def _computed(scope: Scope, node: Node, operands: Sequence[Array]) -> Array | None:
    algebra, name = scope.algebra, op_of(node)
    binary: dict[str, Callable[[Size, Size], Size]] = {"Add": add, "Sub": sub}
    binary |= {"Mul": algebra.product, "Div": algebra.quotient}
    binary |= {"Min": algebra.minimum, "Max": algebra.maximum}
    if name in binary:
        return np.array(reduce(np.frompyfunc(binary[name], 2, 1), operands), object)
    if name in ("Neg", "Cast"):
        return np.array(operands[0] * (-1 if name == "Neg" else 1), object)
    shape = scope.b.surgery.fact(node.outputs[0]).static_shape
    if name in ("ReduceMin", "ReduceMax") and shape in ((), (1,)) and operands[0].size:
        return np.full(shape or (), reduce(binary[name[-3:]], operands[0].flat), object)
    return None


def _moved(scope: Scope, node: Node) -> bool:
    """Apply the node to the entries' numbers, which folds, to learn where each one goes."""
    b, entries = scope.b, list[Size]()
    operands: list[Value | None] = []
    for index, tensor in enumerate(node.inputs):
        x = scope.optional(node, index)
        if x and (index == 0 or node.op == "Concat"):
            shape = x.fact.static_shape or ()
            x = b.constant(np.arange(math.prod(shape)).reshape(shape) + len(entries), np.int64)
            entries += scope.entries(tensor)
        elif x and x.fact.value is None:
            return False
        operands.append(x)
    results = [
        y.fact.value for y in b.emit_like(b.surgery.proto_of(node), operands, len(node.outputs))
    ]
    if any(numbers is None for numbers in results):
        return False
    dtype = scope.value(node.inputs[0]).dtype
    for tensor, numbers in zip(node.outputs, map(np.asarray, results), strict=True):
        scope.define_entries(tensor, [entries[n] for n in numbers.flat], numbers.shape, dtype)
    return True


def _unless_minus_one(scope: Scope, node: Node) -> bool:
    found = match(_UNLESS_MINUS_ONE, node.outputs[0])
    if found is None or not all(map(scope.holds_entries, found.values())):
        return False
    sizes, marker, ones = (scope.entries(found[name]) for name in ("sizes", "marker", "ones"))
    if (
        {*marker} != {Size(-1)}
        or {*ones} != {ONE}
        or len(scope.value(found["sizes"]).fact.dims) != 1
    ):
        return False
    entries = [
        size if size.is_at_least(0) else scope.algebra.derived(_one_for_minus_one, size)
        for size in sizes
    ]
    scope.define_entries(
        node.outputs[0], entries, [len(entries)], scope.value(found["sizes"]).dtype
    )
    return True


def _one_for_minus_one(size: Value) -> Value:
    return size.builder.Where(size.builder.Equal(size, -1), 1, size)

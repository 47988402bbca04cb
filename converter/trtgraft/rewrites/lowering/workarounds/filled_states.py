"""Keep TensorRT-RTX from restarting a loop in which several states begin as fills of dynamic size.

    Loop(ConstantOfShape(s), ConstantOfShape(t))  ->  each is an Expand of a computed value

With two such fills, every iteration runs as if it were the first, so the loop is wrong or never
ends. The builder does not fold a CumSum, so a fill that reads one is an ordinary kernel.
"""

import numpy as np
import onnx

from trtgraft.core.target import RESTARTS_FILLED_LOOPS
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import is_constant
from trtgraft.graph.surgery import Node, Surgery, op_of, past, producer, walk
from trtgraft.rewrites.context import Context, Outcome

_FILLS = ("ConstantOfShape", "Expand")
_VIEWS = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Transpose")


def compute_filled_states(context: Context) -> None:
    """Computes a loop's first states at run time, if several are fills of dynamic size."""
    if not context.settings.target.has_fault(RESTARTS_FILLED_LOOPS):
        return
    chosen: set[str] = set()
    for loop in (node for node in walk(context.surgery.graph) if op_of(node) == "Loop"):
        fills = _dynamic_fills(context.surgery, loop)
        chosen.update(fills if len(fills) > 1 else ())

    def lower(b: Builder) -> Outcome:
        if b.node.name not in chosen:
            return None, ""
        shape, value = b.inputs()[-1], _value_of(b)
        assert shape
        zero = b.CumSum(b.reduce("ReduceMin", b.Min(shape, 0), [0], True), b.constant(0, np.int64))
        computed = value | (zero > 0) if value.dtype == np.bool_ else value + zero.to(value.dtype)
        return b.Expand(computed, shape), "computed at run time, or TensorRT would restart the loop"

    if chosen:
        context.apply("filled-states", set(_FILLS), lower)


def _dynamic_fills(surgery: Surgery, loop: Node) -> list[str]:
    found = (producer(past(state, *_VIEWS), *_FILLS) for state in loop.inputs[2:])
    return [
        fill.name
        for fill in found
        if fill
        and (op_of(fill) != "Expand" or is_constant(fill.inputs[0]))
        and (fact := surgery.fact(fill.outputs[0])).shape
        and fact.static_shape is None
    ]


def _value_of(b: Builder) -> Value:
    if op_of(b.node) == "Expand":
        return b.input(0)
    given = b.surgery.proto_of(b.node).attribute
    array = onnx.numpy_helper.to_array(given[0].t) if given else np.zeros(1, np.float32)
    return b.constant(array, array.dtype)

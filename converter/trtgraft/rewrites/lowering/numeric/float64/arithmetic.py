"""Redo a model's float64 arithmetic on integers in exact ratios, back from the tensor asked for."""

from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import comes_from_shapes
from trtgraft.graph.formulas.storage_types import is_integer
from trtgraft.graph.surgery import Node, Tensor, op_of
from trtgraft.rewrites.lowering.numeric.float64.ratios import (
    FLOAT64_BITS,
    InexactError,
    Ratio,
    of_constant,
    over_one_bottom,
    quotient,
    require,
    scaled,
    total,
)

_DEEPEST = 40
_SIZE_BITS = 20  # A product of three sizes still fits int64.
_SUM_BITS = 4
_LARGEST_POWER = 8
_KEEP_THE_BOTTOM = MOVERS | {"Neg", "Abs", "ReduceMax", "ReduceMin"}


class Arithmetic:
    """Emits the int64 form of float64 tensors. `of` raises InexactError where there is none."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self._done: dict[str, Ratio] = {}
        self._depth = 0

    def of(self, tensor: Tensor) -> Ratio:
        if tensor.name not in self._done:
            self._depth += 1
            try:
                require(self._depth <= _DEEPEST)
                self._done[tensor.name] = self._compute(self.b.value(tensor))
            finally:
                self._depth -= 1
        return self._done[tensor.name]

    def _compute(self, x: Value) -> Ratio:
        if (values := self.b.known(x)) is not None:
            return of_constant(self.b, values.astype(np.float64))
        if is_integer(x.dtype) or x.dtype == bool:
            bits = _SIZE_BITS if comes_from_shapes(x.tensor) else x.dtype.itemsize * 8
            return Ratio(x.to(np.int64), min(bits, FLOAT64_BITS))
        require(x.dtype == np.float64 and x.tensor.inputs)
        node = x.tensor.inputs[0]
        op, operands = op_of(node), node.inputs
        if op in ("Cast", "CastLike", "Identity"):
            return self.of(operands[0])
        if op in ("Floor", "Ceil", "Round"):
            return self.of(operands[0]).rounded(op)
        if op in _KEEP_THE_BOTTOM or op in ("ReduceSum", "CumSum"):
            return self._linear(node, x.tensor)
        if op in ("Add", "Sum"):
            return reduce(total, map(self.of, operands))
        if op == "Sub":
            return self.difference(*operands)
        if op in ("Mul", "Div", "MatMul"):
            return self._product(op, *operands)
        if op == "Range":
            ends = over_one_bottom([self.of(tensor) for tensor in operands])
            require(ends[0].rounding == "exact")
            return replace(ends[0], top=self.b.Range(*(end.top for end in ends)))
        if op == "Pow":
            return self._power(*operands)
        if op == "ReduceMean":
            return self._mean(node)
        require(op in ("Concat", "Where", "Min", "Max", "Clip", "Relu", "Mod"))
        return self._choice(node)

    def difference(self, left: Tensor, right: Tensor) -> Ratio:
        first, second = self.of(left), self.of(right)
        return total(first, replace(second, top=-second.top))

    def _linear(self, node: Node, output: Tensor) -> Ratio:
        b, x = self.b, self.of(node.inputs[0])
        is_sum = node.op in ("ReduceSum", "CumSum")
        require(isinstance(x.bottom, int) and (x.rounding == "exact" or not is_sum))
        others = [b.value(tensor) if tensor.name else None for tensor in node.inputs[1:]]
        tops = b.emit_like(b.surgery.proto_of(node), [x.top, *others], len(node.outputs))
        top = next(t for t, tensor in zip(tops, node.outputs, strict=True) if tensor is output)
        return replace(x, top=top, bits=x.bits + _SUM_BITS * is_sum)

    def _product(self, op: str, left: Tensor, right: Tensor) -> Ratio:
        for x, factor in [(left, right), (right, left)][: {"Mul": 2, "Div": 1}.get(op, 0)]:
            values = self.b.surgery.fact(factor).value
            if values is not None and values.size == 1 and _is_decimal(values.item()):
                ratio = self.of(x)
                ratio = replace(ratio, top=ratio.top * self.b.constant(np.ones(values.shape, "i8")))
                return scaled(ratio, Fraction(values.item()) ** (1 if op == "Mul" else -1))
        one, other = self.of(left), self.of(right)
        if op == "Div":
            return quotient(one, other)
        require(one.rounding == other.rounding == "exact")
        bits = one.bits + other.bits + _SUM_BITS * (op == "MatMul")
        top = self.b.emit(op, one.top, other.top)
        return Ratio(top, bits, one.fixed_bottom * other.fixed_bottom)

    def _power(self, base: Tensor, exponent: Tensor) -> Ratio:
        x, power = self.of(base), self.of(exponent)
        known = power.top.fact.value
        require(x.is_whole and power.is_whole and known is not None)
        assert known is not None
        require(known.min() >= 1 and known.max() <= _LARGEST_POWER)
        return Ratio(self.b.Pow(x.top, power.top), x.bits * int(known.max()))

    def _mean(self, node: Node) -> Ratio:
        b, x = self.b, self.of(node.inputs[0])
        given = [b.known(b.value(tensor)) for tensor in node.inputs[1:] if tensor.name]
        known = [values.tolist() for values in given if values is not None]
        require(x.rounding == "exact" and len(known) == len(given) and x.top.fact.shape)
        require(not node.attrs.get("noop_with_empty_axes"))
        axes = (known[0] if known else node.attrs.get("axes")) or range(b.rank(x.top))
        top = b.reduce("ReduceSum", x.top, axes, keep=bool(node.attrs.get("keepdims", 1)))
        count = b.scalar(reduce(b.Mul, (b.size(x.top, axis) for axis in axes)))
        return quotient(replace(x, top=top, bits=x.bits + _SUM_BITS), Ratio(count, _SIZE_BITS))

    def _choice(self, node: Node) -> Ratio:
        """Redo an operator that picks among its operands, or takes a remainder."""
        b, op = self.b, node.op
        operands = [t for t in node.inputs[op == "Where" :] if t.name]
        require(not (op == "Clip" and node.attrs))
        ratios = over_one_bottom([self.of(tensor) for tensor in operands])
        first, *others = (ratio.top for ratio in ratios)
        if op == "Concat":
            top = b.Concat(first, *others, axis=node.attrs["axis"])
        elif op == "Where":
            top = b.Where(b.value(node.inputs[0]), first, *others)
        elif op == "Mod":
            require(ratios[0].rounding == "exact")
            divisor = b.Where(b.Equal(others[0], 0), 1, others[0])
            top = first - first / divisor * divisor if node.attrs.get("fmod") else first % divisor
        elif op == "Clip":
            limits = (b.at_least, b.at_most)
            top, present = (
                first,
                [f for f, t in zip(limits, node.inputs[1:], strict=False) if t.name],
            )
            for limit, bound in zip(present, others, strict=True):
                top = limit(top, bound)
        else:
            top = reduce(b.at_most if op == "Min" else b.at_least, others, first)
            top = b.at_least(top, 0) if op == "Relu" else top
        return replace(ratios[0], top=top)


def _is_decimal(number: float) -> bool:
    if not np.isfinite(number):
        raise InexactError
    return bool(number * 1024 % 1)

"""Operators whose TensorRT layers refuse or round integer and boolean operands.

ReduceMax(flags)   ->  ReduceMax(Cast<int32>(flags)) > 0
Pow(n, 3)          ->  n * n * n
Less(x, y) uint64  ->  Less in int64, with the top bits flipped
"""

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.storage_types import CARRIERS, carried, exact_cast, is_integer
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.bits import (
    digits,
    flip_sign_bit,
    floor_div,
    without_sign_bit,
)
from trtgraft.rewrites.rule import Rule

_EXPONENT_BITS = 6
_COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max", "Clip"}
_SEARCHES = {"ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK"}


def _is_short_integer(b: Builder) -> bool:
    return bool(is_integer(dtype := b.input(0).dtype) and CARRIERS.get(dtype) == np.int32)


def _is_uint64(b: Builder) -> bool:
    return bool(b.input(0).dtype == np.uint64)


def _again(b: Builder, *operands: Value | None) -> list[Value]:
    return b.emit_like(b.surgery.proto_of(b.node), operands, len(b.node.outputs))


def _reduce_flags(b: Builder) -> Outcome:
    x, *rest = b.inputs()
    if x is None or x.dtype != bool:
        return None, ""
    return b.repeat(x.to(np.int32), *rest) > 0, "reduced as int32"


def _deciding_operand(b: Builder) -> int | None:
    values = (b.input(index).fact.value for index in (0, 1))
    decides = [x is not None and bool(np.all(x == (b.node.op == "Or"))) for x in values]
    return decides.index(True) if any(decides) else None


def _decided(b: Builder) -> Outcome:
    if (index := _deciding_operand(b)) is None:
        return None, ""
    return b.Expand(b.input(index), b.shape(b.input(1 - index))), "its constant operand decides it"


def _in_float(b: Builder) -> Outcome:
    x, *rest = b.inputs()
    if x is None or not _is_short_integer(b):
        return None, ""
    y, *others = _again(b, x.to(np.float32), *rest)
    return [exact_cast(y, x.dtype), *others], "in FP32, which holds every value"


def _rectify(b: Builder) -> Outcome:
    if not is_integer(dtype := b.input(0).dtype):
        return None, ""
    if dtype.kind == "u":
        return b.input(0), "nothing is negative"
    x = carried(b.input(0))
    negative = 0 if b.node.op == "Relu" else x * carried(b.input(1))
    return b.Where(x < 0, negative, x).to(dtype), "a select"


def _is_integer_power(b: Builder) -> bool:
    """Is this a whole power of an integer? TensorRT's FP32 layer rounds it above 2^24."""
    if not is_integer(b.input(0).dtype):
        return False
    exponent = b.input(1).fact.value
    return is_integer(b.input(1).dtype) or (exponent is not None and not np.any(exponent % 1))


def _power(b: Builder) -> Outcome:
    if not _is_integer_power(b):
        return None, ""
    x, exponent = carried(b.input(0)), b.input(1).to(np.int64)
    # Beyond these exponents only 0, 1 and -1 have a power that is defined, and it goes by parity.
    most = (1 << _EXPONENT_BITS) - 2
    held = b.Where((exponent > most) | (exponent < 0), most + exponent % 2, exponent)
    y, square = x * 0 + (exponent * 0 + 1).to(x.dtype), x
    for bit in digits(held, 2, _EXPONENT_BITS):
        if bit.fact.value is None or bit.fact.value.any():
            y = b.Where(bit > 0, y * square, y)
        square = square * square
    y = b.Where((exponent < 0) & ((x > 1) | (x < -1)), 0, y)
    return y.to(b.input(0).dtype), "repeated squaring, which is exact"


def _flipped(x: Value) -> Value:
    """Flip the top bit, which turns the unsigned order into the signed one, and back."""
    return flip_sign_bit(x.to(np.int64))


def _order_unsigned(b: Builder) -> Outcome:
    if not _is_uint64(b):
        return None, ""
    operands = [_flipped(x) if x and x.dtype == np.uint64 else x for x in b.inputs()]
    y, *others = _again(b, *operands)
    if b.node.op not in ("ArgMax", "ArgMin") and y.dtype != bool:
        y = _flipped(y).to(np.uint64)
    return [y, *others], "ordered as int64, with the top bit flipped"


def _is_uint32(b: Builder) -> bool:
    return bool(b.input(0).dtype == np.uint32)


def _extreme_of_uint32(b: Builder) -> Outcome:
    """Order uint32 as int32, since ONNX Runtime 1.30 misorders such values held in int64."""
    if not _is_uint32(b):
        return None, ""
    operands = [
        (x.to(np.int64) - 2**31).to(np.int32) if x and x.dtype == np.uint32 else x
        for x in b.inputs()
    ]
    return exact_cast(b.repeat(*operands).to(np.int64) + 2**31, np.uint32), "ordered as int32"


def _divide_unsigned(b: Builder) -> Outcome:
    if not _is_uint64(b):
        return None, ""
    x, y = b.input(0).to(np.int64), b.input(1).to(np.int64)
    half = b.Where(x < 0, without_sign_bit(floor_div(x, 2)), x / 2)
    estimate = b.Where(y < 0, 0, half / y * 2)  # This is the quotient, or one less.
    quotient = estimate + (_flipped(x - estimate * y) >= _flipped(y)).to(np.int64)
    result = quotient if b.node.op == "Div" else x - quotient * y
    return result.to(np.uint64), "divided as int64, by halves"


def _sign_unsigned(b: Builder) -> Outcome:
    if not _is_uint64(b):
        return None, ""
    x = b.input(0)
    return x if b.node.op == "Abs" else x.to(bool).to(np.uint64), "nothing is negative"


RULES = (
    Rule("any-all", {"ReduceMax", "ReduceMin"}, "Reduces booleans as int32.", _reduce_flags),
    Rule(
        "decided-logic",
        {"And", "Or"},
        "Broadcasts a constant that decides the result, on which the builder can fail.",
        _decided,
        lambda b: _deciding_operand(b) is not None,
    ),
    Rule(
        "short-integers",
        {"MaxPool", "Resize", "Upsample"},
        "Computes on integers of up to 16 bits in FP32.",
        _in_float,
        _is_short_integer,
    ),
    Rule("integer-relu", {"Relu", "PRelu"}, "A select, for integers.", _rectify, _is_short_integer),
    Rule("integer-power", {"Pow"}, "Exact, by repeated squaring.", _power, _is_integer_power),
    Rule(
        "uint64-order",
        _COMPARISONS | _SEARCHES,
        "Orders uint64 as int64, with the top bit flipped.",
        _order_unsigned,
        _is_uint64,
    ),
    Rule(
        "uint32-order",
        {"Clip", "Max", "Min", "ReduceMax", "ReduceMin"},
        "Orders uint32 as int32, with the top bit flipped.",
        _extreme_of_uint32,
        _is_uint32,
    ),
    Rule("uint64-division", {"Div", "Mod"}, "Divides as int64.", _divide_unsigned, _is_uint64),
    Rule("uint64-sign", {"Abs", "Sign"}, "Knows that it is unsigned.", _sign_unsigned, _is_uint64),
)

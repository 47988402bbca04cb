"""The types that TensorRT lacks, and the storage types that hold their values."""

from typing import Any

import ml_dtypes
import numpy as np

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Value
from trtgraft.graph.surgery import Node, Surgery

SHORT_FLOATS = frozenset(
    np.dtype(getattr(ml_dtypes, name))
    for name in (
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
        *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
    )
)
_SHORT_INTEGERS = (ml_dtypes.int2, ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.uint4)

CARRIERS: dict[Any, Any] = {
    np.dtype(missing): np.dtype(carrier)
    for carrier, types in (
        (np.int32, (*_SHORT_INTEGERS, np.int8, np.uint8, np.int16, np.uint16)),
        (np.int64, (np.uint32, np.uint64)),  # uint64 keeps its bits, not its value
        (np.float32, (np.float64, *SHORT_FLOATS)),
    )
    for missing in types
}

finfo: Any = ml_dtypes.finfo  # these know the short types too, but have no annotations
iinfo: Any = ml_dtypes.iinfo

_EXACT = "trtgraft: every value fits"


def is_integer(dtype: Any) -> bool:
    return dtype is not None and "int" in dtype.name


def is_half(dtype: Any) -> bool:
    return dtype is not None and is_float(dtype) and dtype.itemsize == 2


def limits(dtype: Any) -> tuple[int, int]:
    info = iinfo(dtype)
    return int(info.min), int(info.max)


def carried(x: Value) -> Value:
    return x.to(CARRIERS.get(x.dtype, x.dtype))


def widened(x: Value) -> Value:
    """Cast a half tensor to FP32, and leave any other as it is."""
    return x.to(np.float32) if is_half(x.dtype) else x


def exact_cast(x: Value, dtype: Any) -> Value:
    """Cast, and mark the node as changing no value, so that its storage type needs no wrapping."""
    result = x.to(dtype)
    if result is not x and result.tensor.inputs:
        x.builder.surgery.proto_of(result.tensor.inputs[0]).doc_string = _EXACT
    return result


def is_exact_cast(surgery: Surgery, node: Node) -> bool:
    return surgery.proto_of(node).doc_string == _EXACT

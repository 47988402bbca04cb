"""Check a caller's arrays against a model's inputs, and convert them to the inputs' types."""

from collections.abc import Collection, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import format_shape

Array = NDArray[Any]
Feeds = dict[str, Array]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def check_names(given: Collection[str], specs: Sequence[TensorSpec]) -> None:
    expected = [spec.name for spec in specs]
    for name in given:
        if name not in expected:
            raise InputError(f"The model has no input {name!r}. {suggest(name, expected)}")
    if missing := [name for name in expected if name not in given]:
        raise InputError(f"No data for {', '.join(map(repr, missing))}. Give every input.")


def check_shape(shape: Sequence[int], spec: TensorSpec) -> None:
    if spec.shape is not None and (
        len(shape) != len(spec.shape)
        or any(isinstance(w, int) and w != got for w, got in zip(spec.shape, shape, strict=True))
    ):
        raise InputError(
            f"Input {spec.name!r} has shape {format_shape(shape)}, but the model takes "
            f"{format_shape(spec.shape)}. Reshape the data."
        )


def as_array(data: Any, name: str) -> Array:
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as problem:  # PyTorch raises the last one.
        raise InputError(f"Input {name!r} is not an array of numbers: {problem}") from None
    if array.dtype.hasobject:
        raise InputError(f"Input {name!r} holds Python objects. Give an array of numbers.")
    return array


def conform(data: Any, spec: TensorSpec) -> Array:
    """Return `data` in the input's type. Floats may be rounded; other values must stay exact."""
    array, dtype = as_array(data, spec.name), np.dtype(spec.dtype)
    check_shape(array.shape, spec)
    if array.dtype == dtype:
        return array
    if array.dtype.name == f"void{8 * dtype.itemsize}" and dtype.kind == "V":
        return array.view(dtype)  # An .npy file stores bfloat16 as untyped bytes.
    if array.dtype.kind in "biu" or is_float(array.dtype):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
            kept = np.isfinite(converted) == np.isfinite(array)
            if np.all(kept if is_float(dtype) else converted == array):
                return converted
    raise InputError(
        f"Input {spec.name!r} holds {array.dtype} values that {spec.dtype}, the model's type, "
        f"cannot represent. Save it as {spec.dtype}."
    )

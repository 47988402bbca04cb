"""Check a caller's arrays against a model's inputs, and convert them to the inputs' types."""

import sys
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
            raise InputError(f"The model has no input {name!r}.", suggest(name, expected))
    if missing := [name for name in expected if name not in given]:
        raise InputError(f"No data for {', '.join(map(repr, missing))}.", "Give every input.")


def check_shape(shape: Sequence[int], spec: TensorSpec) -> None:
    if spec.shape is not None and (
        len(shape) != len(spec.shape)
        or any(isinstance(w, int) and w != got for w, got in zip(spec.shape, shape, strict=True))
    ):
        raise InputError(
            f"Input {spec.name!r} has shape {format_shape(shape)}, but the model takes "
            f"{format_shape(spec.shape)}.",
            "Reshape the data.",
        )


def detached(tensor: Any) -> Any:
    """Return a PyTorch tensor without its gradient, which would forbid sharing its memory."""
    return tensor.detach() if getattr(tensor, "requires_grad", False) else tensor


def as_bits(tensor: Any) -> tuple[Any, np.dtype[Any]] | None:
    """View a bfloat16 or FP8 tensor as integers, and name its type. Return None for other types.

    Libraries can exchange integers, but few can exchange these types.
    """
    library, _, name = str(getattr(tensor, "dtype", "")).rpartition(".")
    is_short = name.startswith(("bfloat", "float8")) and hasattr(ml_dtypes, name)
    if not is_short or library not in ("", "torch") or not hasattr(tensor, "view"):
        return None
    dtype = np.dtype(name)
    bits = f"int{8 * dtype.itemsize}"
    return tensor.view(getattr(sys.modules[library], bits) if library else bits), dtype


def as_array(data: Any, name: str) -> Array:
    """Return a list, an array or another library's tensor in host memory as a NumPy array."""
    try:
        array = data if type(data) is np.ndarray else _foreign_array(detached(data))
    except (TypeError, ValueError, RuntimeError, BufferError) as problem:
        raise InputError(f"Input {name!r} is not an array of numbers: {problem}") from None
    if array.dtype.hasobject:
        raise InputError(f"Input {name!r} holds Python objects.", "Give an array of numbers.")
    return array


def _foreign_array(data: Any) -> Array:
    if hasattr(data, "detach") and (found := as_bits(data)):
        return np.asarray(found[0]).view(found[1])
    only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
    return np.from_dlpack(data) if only_dlpack else np.asarray(data)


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
        "cannot represent.",
        f"Save it as {spec.dtype}.",
    )

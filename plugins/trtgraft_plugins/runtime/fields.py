"""Typed fields, and the text that they travel as.

TensorRT's parser cuts integer attributes to 32 bits, and ONNX has no double attribute, so every
field is a string: itself if it is one, else its JSON, which gives any number back exactly.
"""

import dataclasses
import json
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from trtgraft_plugins.runtime.errors import FieldError

_DESCRIPTIONS = {bool: "true or false", int: "an int64", float: "a number", str: "a string"}


@cache
def types_of(spec: type[Any]) -> dict[str, Any]:
    hints = get_type_hints(spec)
    return {field.name: hints[field.name] for field in dataclasses.fields(spec)}


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def from_text(value: Any, kind: Any) -> Any:
    """Undo `to_text`. A value that is not JSON text is left for `checked` to judge."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str) or kind is str or get_origin(kind) is Literal:
        return value
    try:
        return json.loads(value)
    except ValueError:
        return value


def checked(value: Any, kind: Any, label: str) -> Any:
    """Return `value` as a plain Python value of the type `kind`, or raise FieldError."""
    try:
        return _convert(value, kind)
    except (ValueError, OverflowError):
        raise FieldError(f"{label} must be {_describe(kind)}, not {value!r}.") from None


def _convert(value: Any, kind: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    origin, options = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        for option in options:
            try:
                return _convert(value, option)
            except ValueError:
                continue
    elif origin is tuple and value is not None:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(item, options[0]) for item in items)
    elif origin is Literal and value in options:
        return value
    elif isinstance(value, int | float) and _holds(kind, value):
        return kind(value)
    elif kind in (str, NoneType) and isinstance(value, kind):
        return value
    raise ValueError


def _holds(kind: Any, number: float) -> bool:
    if kind is bool:
        return number in (0, 1)
    if kind is int:
        return isinstance(number, int) and -(2**63) <= number < 2**63
    return kind is float


def _describe(kind: Any) -> str:
    origin, options = get_origin(kind), get_args(kind)
    if origin is Literal:
        return "one of " + ", ".join(map(repr, options))
    if origin is tuple:
        return f"a list, each item {_describe(options[0])}"
    if origin in (Union, UnionType):
        return " or ".join(_describe(option) for option in options if option is not NoneType)
    return _DESCRIPTIONS.get(kind, str(kind))

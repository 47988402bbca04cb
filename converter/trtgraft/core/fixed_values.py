"""Read `--fix NAME=VALUE`, which makes an input a constant."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from trtgraft.core.errors import InputError

_REMEDY = "Write it as NAME=VALUE, such as use_cache_branch=true, sr=16000 or size=[480,640]."


def parse_fixed(given: Any) -> dict[str, Any]:
    """Return each input's value as a number, a bool or nested lists, which a manifest can hold."""
    if isinstance(given, Mapping):
        return {str(name): _plain(str(name), value) for name, value in given.items()}
    fixed: dict[str, Any] = {}
    for entry in map(str, given if isinstance(given, list | tuple) else [given]):
        name, _, text = (part.strip() for part in entry.rpartition("="))
        if not name:
            raise InputError(f"--fix cannot read {entry!r}.", _REMEDY)
        if fixed.setdefault(name, value := _plain(name, text)) != value:
            raise InputError(f"--fix gives {name!r} two values.", "Drop one.")
    return fixed


def _plain(name: str, value: Any) -> Any:
    try:
        if isinstance(value, str):
            items = json.loads(f"[{value.lower()}]")
            value = items[0] if len(items) == 1 else items or None
        plain = json.loads(json.dumps(value, allow_nan=False, default=lambda array: array.tolist()))
    except (ValueError, TypeError, AttributeError, RecursionError):
        plain = None
    if not _holds_numbers(plain):
        raise InputError(f"--fix needs finite numbers or true or false for {name!r}.", _REMEDY)
    return plain


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return all(map(_holds_numbers, value))
    return isinstance(value, int | float)

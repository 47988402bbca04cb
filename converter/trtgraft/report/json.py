"""The report as JSON, written and read back by way of its data classes."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from trtgraft.core.errors import InputError, first_line
from trtgraft.core.report import Report
from trtgraft.core.version import __version__

SCHEMA = 1

SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def to_json(report: Report) -> str:
    body = asdict(report, dict_factory=lambda pairs: {key: _finite(v) for key, v in pairs})
    return json.dumps({"schema": SCHEMA, "trtgraft": __version__, **body}, indent=2) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_json(path: Path) -> Report:
    try:
        document = json.loads(path.read_bytes(), parse_constant=_no_constant)
        if document["schema"] > SCHEMA:
            raise InputError(f"{path} was written by a newer trtgraft. Upgrade to read it.")
        report: Report = _read(Report, document)
    except OSError as problem:
        raise InputError(f"Cannot read the report {path}: {problem.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as problem:
        raise InputError(
            f"{path} is not a trtgraft report ({first_line(problem)}). "
            "Give a file that --report wrote."
        ) from None
    return report


def _no_constant(word: str) -> None:
    """A NaN in a baseline would excuse any regression."""
    raise ValueError(f"JSON has no {word}")


def _read(kind: Any, value: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return _read(next((a for a in arguments if _holds(a, value)), arguments[0]), value)
    if not _holds(kind, value):
        raise TypeError(f"{value!r:.40} is out of place")
    if origin is dict:
        return {key: _read(arguments[1], item) for key, item in value.items()}
    if origin in (list, tuple):
        return origin(_read(arguments[0], item) for item in value)
    if kind in SCALARS:
        return int(value) if kind is int else value
    hints = get_type_hints(kind)
    return kind(**{name: _read(hints[name], value[name]) for name in hints.keys() & value.keys()})


def _holds(kind: Any, value: Any) -> bool:
    if kind in SCALARS:
        whole = type(value) in (int, float) and value % 1 == 0
        return type(value) is kind or (kind in (int, float) and whole)
    return isinstance(value, list if get_origin(kind) in (list, tuple) else dict)

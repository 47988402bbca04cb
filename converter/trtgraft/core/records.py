"""Read parsed JSON back into the data classes that it was written from, checking every type."""

import json
from functools import cache
from typing import Any


def from_json(kind: Any, value: Any) -> Any:
    """Return `value` as an instance of the type `kind`, or raise ValueError with a short message.

    Unknown fields are passed over, since a later release may add some. NaN and infinity are
    refused: one in a baseline would excuse any regression.
    """
    from pydantic import ValidationError

    # Only pydantic's JSON mode is strict about scalars and still turns a list into a tuple.
    text = json.dumps(value, allow_nan=False, ensure_ascii=False).encode(errors="replace")
    try:
        return adapter_for(kind).validate_json(text, strict=True)
    except ValidationError as problem:
        first = problem.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise ValueError(f"{place}: {first['msg'].lower()}") from None


@cache
def adapter_for(kind: Any) -> Any:
    """Return pydantic's reader and schema writer for `kind`. pydantic is slow to import."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)

"""The JSON Schema of a report. `python -m trtgraft.report.schema` prints it."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from trtgraft.core.records import adapter_for
from trtgraft.core.report import Report
from trtgraft.report.json import SCHEMA


class _Terse(GenerateJsonSchema):
    """A schema writer that leaves out titles and docstrings, so that only the format changes it."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        written = super().dataclass_schema(schema)
        return {key: value for key, value in written.items() if key not in ("title", "description")}


def json_schema() -> dict[str, Any]:
    """Return the schema. It allows unknown fields, which later releases may add."""
    return {
        "$schema": _Terse.schema_dialect,
        "title": "A trtgraft report",
        "properties": {"schema": {"const": SCHEMA}, "trtgraft": {"type": "string"}},
        "required": ["schema", "trtgraft", "passed", "level", "exit_status", "summary"],
        **adapter_for(Report).json_schema(schema_generator=_Terse),
    }


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))

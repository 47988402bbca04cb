"""Write a report as JSON, and read it back."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError, first_line
from trtgraft.core.records import from_json
from trtgraft.core.report import Report
from trtgraft.core.version import __version__

SCHEMA = 1


def to_json(report: Report) -> str:
    body = asdict(report, dict_factory=lambda pairs: {key: _finite(v) for key, v in pairs})
    return json.dumps({"schema": SCHEMA, "trtgraft": __version__, **body}, indent=2) + "\n"


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read_json(path: Path) -> Report:
    try:
        document = json.loads(path.read_bytes())
        if document["schema"] > SCHEMA:
            raise InputError(f"{path} was written by a newer trtgraft.", "Upgrade to read it.")
        report: Report = from_json(Report, document)
    except OSError as problem:
        raise InputError(f"Cannot read the report {path}: {problem.strerror}.") from None
    except (ValueError, KeyError, TypeError, RecursionError) as problem:
        raise InputError(
            f"{path} is not a trtgraft report ({first_line(problem)}).",
            "Give a file that --report wrote.",
        ) from None
    return report

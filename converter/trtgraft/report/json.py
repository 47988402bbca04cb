"""The report as JSON."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trtgraft.core.files import replacing
from trtgraft.core.report import Report
from trtgraft.core.version import __version__

SCHEMA = 1


def write_json(report: Report, path: Path) -> None:
    fields = asdict(report, dict_factory=lambda pairs: {key: _finite(v) for key, v in pairs})
    document = {"schema": SCHEMA, "trtgraft": __version__, **fields}
    with replacing(path) as draft:
        draft.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value

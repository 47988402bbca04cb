"""One digest of all that decides what the builder makes."""

import hashlib
import json
from dataclasses import asdict, fields
from pathlib import Path

from trtgraft.core.files import sha256_of
from trtgraft.core.options import PATH_OPTIONS, Options
from trtgraft.core.report import Report
from trtgraft.core.version import __version__
from trtgraft.rewrites.context import Rewritten
from trtgraft.trt.gpu import find_gpu

# Every other option is in the key, so a new one costs a rebuild at worst, never a stale engine.
_LEFT_OUT = {
    *PATH_OPTIONS,
    *("require", "validate", "keep_failed", "latency", "timeout"),
    # These reach the builder only through the target, the profile and the rewritten graph.
    *("tensorrt", "inputs", "atol", "rtol", "outputs"),
}


def engine_key(model_sha256: str, rewritten: Rewritten, report: Report, options: Options) -> str:
    gpu, graph = find_gpu(), rewritten.model.SerializeToString(deterministic=True)
    given = {f.name: getattr(options, f.name) for f in fields(options) if f.name not in _LEFT_OUT}
    ingredients = {
        "trtgraft": __version__,
        "model": model_sha256,  # with its external weights
        "graph": hashlib.sha256(graph).hexdigest(),
        "profile": {name: asdict(span) for name, span in report.profile.items()},
        "target": asdict(rewritten.target),
        "gpu": gpu and (gpu.name, gpu.capability),
        "options": {**given, "precision": report.precision},
        "plugins": [sha256_of(path) for path in map(Path, options.plugins) if path.is_file()],
    }
    text = json.dumps(ingredients, sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()

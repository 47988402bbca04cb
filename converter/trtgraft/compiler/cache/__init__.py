"""Build an engine only if no earlier run has built the same one."""

from pathlib import Path
from typing import Any

from trtgraft.compiler.cache.key import engine_key
from trtgraft.compiler.cache.store import Store
from trtgraft.core.manifest import Manifest
from trtgraft.core.options import Options
from trtgraft.pipeline import Pipeline
from trtgraft.rewrites.context import Rewritten


def build_once(
    pipeline: Pipeline, network: Any, rewritten: Rewritten, options: Options, plan: Path
) -> Manifest:
    """As `pipeline.build`. Only the build is saved: the caller validates the engine either way."""
    report = pipeline.report
    store = Store(Path(options.cache)) if options.cache else None
    key = engine_key(pipeline.model.sha256, rewritten, report, options) if store else ""
    if store and (manifest := store.fetch(key, plan)):
        report.cached, report.interface_changes = True, list(manifest.interface_changes)
        return manifest
    manifest = pipeline.build(network, rewritten, plan)
    report.cached = False
    try:
        if store:
            store.keep(key, plan, manifest)
    except OSError as problem:
        report.warn(f"Cannot keep the engine in {options.cache}: {problem.strerror}.")
    return manifest

"""What runs in the sandbox: build a variant of the model, and run it."""

from pathlib import Path
from typing import Any

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError
from trtgraft.core.options import Options
from trtgraft.core.report import Decision
from trtgraft.core.target import Target
from trtgraft.engine.build import Network
from trtgraft.graph.parts.stages import Piece
from trtgraft.pipeline import Pipeline
from trtgraft.pipeline.subject import run_case
from trtgraft.rewrites.context import Rewritten
from trtgraft.trt.extensions import load_extensions, parser_imports_plugins
from trtgraft.trt.flavour import TensorRT, import_tensorrt

_last: dict[str, Any] = {}  # the whole model's latest plan and manifest, and then its engine


class RefusedError(ConversionError):
    """The parser's refusal."""

    def __init__(self, blockers: list[Decision]) -> None:
        super().__init__(blockers)  # so that it can be pickled
        self.blockers = blockers

    def __str__(self) -> str:
        return f"TensorRT's parser failed: {self.blockers[0].why}"


def start_tensorrt(target: Target, options: Options) -> TensorRT:
    """In a new process, as the job's own was when it rewrote the graph for `target`."""
    trt = import_tensorrt(target.flavour)
    load_extensions(trt, options.plugins)
    if target.imports_plugins:
        parser_imports_plugins(trt)
    return trt


def _stop_at(blockers: list[Decision]) -> None:
    if blockers:
        raise RefusedError(blockers)


def build_whole(pipeline: Pipeline, rewritten: Rewritten, options: Options) -> None:
    """Just as `convert` would."""
    _last.clear()
    network = pipeline.parse(start_tensorrt(rewritten.target, options), rewritten)
    _stop_at([d for d in pipeline.report.decisions if d.action == "refused"])
    plan = pipeline.model.folder / "trial.engine"
    _last.update(plan=plan, manifest=pipeline.build(network, rewritten, plan))


def load_whole(options: Options) -> None:
    from trtgraft.runtime.loaded_engine import Engine

    _last["engine"] = Engine(_last["plan"], _last["manifest"], options.tensorrt, options.plugins)


def run_whole(feeds: Feeds) -> Feeds:
    return run_case(_last["engine"], feeds)


def build_piece(
    piece: Piece, folder: Path, target: Target, precision: str, options: Options
) -> None:
    network = Network(start_tensorrt(target, options), piece.model, folder)
    _stop_at(network.blockers)
    network.build(piece.profile, precision, folder / "trial.engine")

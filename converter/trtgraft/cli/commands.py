"""The commands that run one job. Each declares its own arguments, and names its shared flags."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from trtgraft.cli.execute import execute, exiting_on_refusal
from trtgraft.cli.flags import (
    BASIC,
    DATA,
    GRAPH,
    LIMITS,
    PAGES,
    PRECISION,
    SHAPES,
    Engine,
    Model,
    taking,
)
from trtgraft.core.defaults import MAX_BUILDS

_COMPILING = (*SHAPES, *GRAPH, *PRECISION, *LIMITS)
_MEASURING = (*PAGES, "latency", "cache")


def _output(help: str, metavar: str | None = None) -> Any:
    return Option("-o", "--output", help=help, metavar=metavar)


@taking(
    *_COMPILING, *_MEASURING, *BASIC, "builder", "fallback", "validate", "keep_failed", "save_onnx"
)
def convert(
    model: Model,
    output: Annotated[Path | None, _output("The plan to write. Default: MODEL.engine.")] = None,
    **flags: Any,
) -> None:
    """Rewrite a model, build its engine and validate it."""
    from trtgraft.api import default_plan

    execute("convert", flags, model=model, output=output or default_plan(model))


@taking(
    *_COMPILING, *_MEASURING, *BASIC, "builder", "fallback", "validate", "keep_failed", "save_onnx"
)
def tune(
    model: Model,
    output: Annotated[Path | None, _output("The plan to write. Default: MODEL.engine.")] = None,
    **flags: Any,
) -> None:
    """Search on the GPU for the fastest engine that passes."""
    from trtgraft.api import default_plan

    execute("tune", flags, model=model, output=output or default_plan(model))


@taking(*_COMPILING, "validate", "keep_failed", *BASIC)
def rewrite(
    model: Model, output: Annotated[Path, _output("The ONNX file to write.")], **flags: Any
) -> None:
    """Rewrite a model and check the graph, without building."""
    execute("rewrite", flags, model=model, output=output)


@taking(*SHAPES, "precision", *LIMITS, *_MEASURING, *BASIC)
def validate(model: Model, engine: Engine, **flags: Any) -> None:
    """Check an existing engine, ours or trtexec's, against its model."""
    execute("validate", flags, model=model, engine=engine)


@taking(*_COMPILING, "builder", "fallback", *BASIC, "html")
def diagnose(
    model: Model,
    output: Annotated[
        Path | None, _output("For a shrunk model. Default: MODEL.shrunk.onnx.")
    ] = None,
    against: Annotated[
        Path | None,
        Option(
            metavar="OTHER.onnx", help="Build this version of the model, and judge it by MODEL."
        ),
    ] = None,
    max_builds: Annotated[int, Option(min=1, help="The most engines to try.")] = MAX_BUILDS,
    **flags: Any,
) -> None:
    """Find the node behind a wrong output, or shrink a model that does not build."""
    shrunk = output or model.parent / f"{model.stem}.shrunk.onnx"
    execute("diagnose", flags, model=model, output=shrunk, against=against, max_builds=max_builds)


@taking(*SHAPES, *GRAPH, *PRECISION, "fallback", *BASIC)
def inspect(
    path: Annotated[Path, Argument(metavar="MODEL|ENGINE", help="An ONNX file or a plan.")],
    **flags: Any,
) -> None:
    """List a model's blockers, decisions and fused layers, or describe an engine."""
    from trtgraft.core.manifest import manifest_path

    with exiting_on_refusal():
        suffix = path.suffix.lower()
        is_plan = suffix in (".engine", ".plan", ".trt") or manifest_path(path).exists()
    execute("inspect", flags, **{"engine" if is_plan and suffix != ".onnx" else "model": path})


@taking(*DATA, *BASIC)
def run(
    engine: Engine,
    output: Annotated[Path | None, _output("The .npz file for the outputs.")] = None,
    rng: Annotated[str | None, Option(metavar="SEED,OFFSET", help="Replay a run's noise.")] = None,
    **flags: Any,
) -> None:
    """Run an engine on inputs."""
    state = None
    if rng is not None:
        try:
            seed, offset = map(int, rng.split(","))
        except ValueError:
            raise BadParameter("write two integers, as in 7,0", param_hint="--rng") from None
        state = (seed, offset)
    execute("run", flags, engine=engine, output=output, rng=state)


@taking("dims", "shapes", *DATA, *BASIC, "html")
def bench(
    engine: Engine,
    runs: Annotated[int, Option(min=1, help="How many runs to time.")] = 100,
    model: Annotated[
        Path | None,
        Option(help="The model to time in ONNX Runtime. Default: the one beside the engine."),
    ] = None,
    layers: Annotated[
        bool, Option("--layers", help="Time each layer too, and name the model's nodes in it.")
    ] = False,
    **flags: Any,
) -> None:
    """Time an engine on the GPU, also as a CUDA graph, beside ONNX Runtime."""
    execute("bench", flags, model=model, engine=engine, runs=runs, layers=layers)


@taking("plugins", "report")
def export_triton(
    engine: Engine,
    output: Annotated[Path, _output("The model repository.", "FOLDER")] = Path("model_repository"),
    name: Annotated[
        str | None, Option(help="The model's name. Default: the engine file's.")
    ] = None,
    python: Annotated[
        bool, Option("--python", help="Use the Python backend even for a plain plan.")
    ] = False,
    **flags: Any,
) -> None:
    """Write a Triton model repository for an engine."""
    fields = {"served_name": name, "python_backend": python}
    execute("export-triton", flags, engine=engine, output=output, **fields)


@taking("report", "tensorrt", "timeout")
def doctor(**flags: Any) -> None:
    """Say what this machine can do, and how to mend what it cannot."""
    execute("doctor", flags)


CONVERTING = (convert, tune, rewrite, validate)
TOOLS = (diagnose, inspect, run, bench, export_triton, doctor)

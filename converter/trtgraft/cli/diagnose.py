"""`trtgraft diagnose`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from trtgraft.cli import flags
from trtgraft.cli.execute import execute
from trtgraft.core.defaults import MAX_BUILDS


def diagnose(
    model: flags.Model,
    output: Annotated[
        Path | None,
        Option("-o", "--output", help="For a shrunk model. Default: MODEL.shrunk.onnx."),
    ] = None,
    against: Annotated[
        Path | None,
        Option(
            metavar="OTHER.onnx", help="Build this version of the model, and judge it by MODEL."
        ),
    ] = None,
    max_builds: Annotated[int, Option(min=1, help="The most engines to try.")] = MAX_BUILDS,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    min_shapes: flags.MinShapes = None,
    opt_shapes: flags.OptShapes = None,
    max_shapes: flags.MaxShapes = None,
    inputs: flags.Inputs = None,
    bound: flags.Bound = None,
    fallback: flags.Fallback = None,
    precision: flags.Precision = None,
    keep_fp32: flags.KeepFp32 = None,
    half_io: flags.HalfIo = False,
    replay: flags.Replay = None,
    lower: flags.Lower = None,
    random: flags.Random = None,
    disable: flags.Disable = None,
    require: flags.Require = None,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    outputs: flags.Limit = None,
    plugins: flags.Plugins = None,
    report: flags.Report = None,
    html: flags.Html = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Find the node behind a wrong output, or shrink a model that does not build."""
    shrunk = output or model.parent / f"{model.stem}.shrunk.onnx"
    execute(
        "diagnose", locals(), model=model, output=shrunk, against=against, max_builds=max_builds
    )

"""`trtgraft convert`."""

from pathlib import Path
from typing import Annotated

import typer

from trtgraft.cli import flags
from trtgraft.cli.execute import execute


def convert(
    model: flags.Model,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", help="The plan to write. Default: MODEL.engine."),
    ] = None,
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
    validate: flags.Validate = True,
    keep_failed: flags.KeepFailed = False,
    plugins: flags.Plugins = None,
    report: flags.Report = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    latency: flags.Latency = None,
    cache: flags.Cache = None,
    save_onnx: flags.SaveOnnx = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Rewrite a model, build its engine and validate it."""
    from trtgraft.api import default_plan

    execute("convert", locals(), model=model, output=output or default_plan(model))

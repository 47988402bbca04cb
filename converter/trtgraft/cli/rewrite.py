"""`trtgraft rewrite`."""

from pathlib import Path
from typing import Annotated

import typer

from trtgraft.cli import flags
from trtgraft.cli.execute import execute


def rewrite(
    model: flags.Model,
    output: Annotated[Path, typer.Option("-o", "--output", help="The ONNX file to write.")],
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    min_shapes: flags.MinShapes = None,
    opt_shapes: flags.OptShapes = None,
    max_shapes: flags.MaxShapes = None,
    inputs: flags.Inputs = None,
    bound: flags.Bound = None,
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
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Rewrite a model and check the graph, without building."""
    execute("rewrite", locals(), model=model, output=output)

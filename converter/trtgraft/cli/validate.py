"""`trtgraft validate`."""

from trtgraft.cli import flags
from trtgraft.cli.execute import execute


def validate(
    model: flags.Model,
    engine: flags.Engine,
    dims: flags.Dims = None,
    shapes: flags.Shapes = None,
    min_shapes: flags.MinShapes = None,
    opt_shapes: flags.OptShapes = None,
    max_shapes: flags.MaxShapes = None,
    inputs: flags.Inputs = None,
    precision: flags.Precision = None,
    require: flags.Require = None,
    atol: flags.Atol = None,
    rtol: flags.Rtol = None,
    outputs: flags.Limit = None,
    plugins: flags.Plugins = None,
    report: flags.Report = None,
    junit: flags.Junit = None,
    html: flags.Html = None,
    markdown: flags.Markdown = None,
    latency: flags.Latency = None,
    cache: flags.Cache = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Check an existing engine, ours or trtexec's, against its model."""
    execute("validate", locals(), model=model, engine=engine)

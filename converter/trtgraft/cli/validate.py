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
    plugins: flags.Plugins = None,
    report: flags.Report = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Check an existing engine, ours or trtexec's, against its model."""
    execute("validate", locals(), model=model, engine=engine)

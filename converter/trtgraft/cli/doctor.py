"""`trtgraft doctor`."""

from trtgraft.cli import flags
from trtgraft.cli.execute import execute


def doctor(
    report: flags.Report = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Say what this machine can do, and how to mend what it cannot."""
    execute("doctor", locals())

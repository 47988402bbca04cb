"""`trtgraft run`."""

from pathlib import Path
from typing import Annotated

import typer

from trtgraft.cli import flags
from trtgraft.cli.execute import execute


def run(
    engine: flags.Engine,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="The .npz file for the outputs.")
    ] = None,
    rng: Annotated[
        str | None, typer.Option(metavar="SEED,OFFSET", help="Replay a run's noise.")
    ] = None,
    inputs: flags.Inputs = None,
    plugins: flags.Plugins = None,
    report: flags.Report = None,
    tensorrt: flags.TensorRT = None,
    timeout: flags.Timeout = None,
) -> None:
    """Run an engine on inputs."""
    execute("run", locals(), engine=engine, output=output, rng=_state(rng))


def _state(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    try:
        seed, offset = map(int, text.split(","))
    except ValueError:
        raise typer.BadParameter("write two integers, as in 7,0", param_hint="--rng") from None
    return seed, offset

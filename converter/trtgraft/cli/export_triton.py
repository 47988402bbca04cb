"""`trtgraft export-triton`."""

from pathlib import Path
from typing import Annotated

import typer

from trtgraft.cli import flags
from trtgraft.cli.execute import execute


def export_triton(
    engine: flags.Engine,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="The model repository.")
    ] = Path("model_repository"),
    name: Annotated[
        str | None, typer.Option(help="The model's name. Default: the engine file's.")
    ] = None,
    python: Annotated[
        bool, typer.Option("--python", help="Use the Python backend even for a plain plan.")
    ] = False,
    plugins: flags.Plugins = None,
    report: flags.Report = None,
) -> None:
    """Write a Triton model repository for an engine."""
    fields = {"served_name": name, "python_backend": python}
    execute("export-triton", locals(), engine=engine, output=output, **fields)

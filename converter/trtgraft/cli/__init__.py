"""The command line: arguments in, exit status out."""

import io
import signal
import sys
from typing import Annotated

import typer

from trtgraft.cli import check, commands
from trtgraft.cli.flags import join_listed_shapes, respell_builder_flags
from trtgraft.core.version import __version__

# Plain help, because rich's takes longer to import than all the rest.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 passed, 1 outputs differ, 2 bad usage or input, 3 cannot convert, "
    "4 this machine cannot reach the required level, 5 inconclusive.",
)
for command in (*commands.CONVERTING, check.check, check.merge, *commands.TOOLS):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"trtgraft {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Convert ONNX models to TensorRT engines, and prove them against ONNX Runtime."""


def main() -> None:
    # Unwind on SIGTERM too, so that the child and the work folder go with us.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be more than the locale can spell
        sys.stdout.reconfigure(errors="backslashreplace")
    app(respell_builder_flags(join_listed_shapes(sys.argv[1:])), prog_name="trtgraft")

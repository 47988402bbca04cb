"""Every way in which trtgraft refuses, and the exit status of each."""

import difflib
import errno
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

_BAD_PATH = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)


class Error(Exception):
    """The base of every refusal. `cause` says what went wrong, and `remedy` what to do about it."""

    exit_status = 3

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        gap = "" if self.cause.endswith("\n") else " "
        return f"{self.cause}{gap}{self.remedy}".rstrip()


class InputError(Error):
    """An option, a model or a data file is wrong."""

    exit_status = 2


class ConversionError(Error):
    """The model is valid, but TensorRT could not make or run an engine of it."""

    exit_status = 3


class BoundError(InputError):
    """These inputs give a size past the bound that the engine was built for."""


class MachineError(Error):
    """This machine lacks what the job needs."""

    exit_status = 4


def as_refusal(problem: Exception) -> Error:
    """Put into words an exception that no step had a message of its own for."""
    if isinstance(problem, Error):
        return problem
    if isinstance(problem, MemoryError):
        return MachineError("Out of memory.", "Use smaller shapes, or a larger machine.")
    if isinstance(problem, OSError) and problem.filename and problem.errno in _BAD_PATH:
        return InputError(f"Cannot use {problem.filename}: {problem.strerror}.", "Check the path.")
    if isinstance(problem, OSError):
        remedy = "If the disk is full, free some space, or move the work files with TMPDIR."
        return MachineError(f"{problem}.", remedy)
    package, frames = Path(__file__).parents[1], traceback.extract_tb(problem.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(package)][-1]
    return ConversionError(
        f"Stopped by {type(problem).__name__} at {Path(last.filename).relative_to(package)}:"
        f"{last.lineno}: {first_line(problem)}.",
        "If `onnx.checker` finds the model malformed, export it again. If not, this is a fault "
        "in trtgraft: please report it.",
    )


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps someone who wrote `name` where one of `known` was expected."""
    choices = list(known)
    if close := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


def first_line(problem: object) -> str:
    """The gist of another library's message, for quoting in ours."""
    lines = str(problem).strip().splitlines()
    return lines[0][:400].rstrip(". ") if lines else type(problem).__name__


def with_users_line(problem: Exception) -> str:
    """Describe an exception from a user's code, with the last line of theirs that it passed."""
    ours = (Path(__file__).parents[1], *map(Path, map(sysconfig.get_path, ("stdlib", "purelib"))))
    frames = [
        f" ({frame.filename}:{frame.lineno}: {frame.line})"
        for frame in traceback.extract_tb(problem.__traceback__)
        if frame.line and not any(map(Path(frame.filename).is_relative_to, ours))
    ]
    return (
        f"{type(problem).__name__}: {first_line(problem)}{''.join(frames[-1:])}"
        if frames
        else first_line(problem)
    )

"""What each command does. Jobs run in a child process, and fill in the report as they go."""

from collections.abc import Callable
from pathlib import Path

from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.jobs import convert, doctor, inspect, run, validate

JOBS: dict[str, Callable[[Job, Path, Report], None]] = {
    "convert": convert.convert,
    "rewrite": convert.rewrite,
    "validate": validate.validate,
    "inspect": inspect.inspect,
    "run": run.run,
    "bench": run.bench,
    "doctor": doctor.doctor,
}

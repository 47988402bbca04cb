"""What each command does. Jobs run in a child process, and fill in the report as they go."""

from collections.abc import Callable
from pathlib import Path

from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.engine.caches import keeping_caches
from trtgraft.jobs import convert, diagnose, doctor, inspect, latency, run, validate

_JOBS: dict[str, Callable[[Job, Path, Report], None]] = {
    "convert": convert.convert,
    "rewrite": convert.rewrite,
    "validate": validate.validate,
    "diagnose": diagnose.diagnose,
    "inspect": inspect.inspect,
    "run": run.run,
    "bench": run.bench,
    "latency": latency.latency,
    "doctor": doctor.doctor,
}


def do(job: Job, folder: Path, report: Report) -> None:
    with keeping_caches(Path(job.options.cache) if job.options.cache else None):
        _JOBS[job.command](job, folder, report)

"""One job from start to end: check where it writes, run it in a child, and write its reports."""

import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trtgraft.core.errors import Error, refusal_for
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.report.diagnose_hint import point_to_diagnose
from trtgraft.report.files import write_reports
from trtgraft.worker.parent import run_in_child


@contextmanager
def work_folder() -> Iterator[Path]:
    """Within it, a failure of the file system is a refusal like any other."""
    try:
        with tempfile.TemporaryDirectory(prefix="trtgraft-") as name:
            yield Path(name)
    except OSError as problem:
        raise refusal_for(problem) from None


def perform(
    job: Job, folder: Path, stop: threading.Event | None = None
) -> tuple[Report, Error | None]:
    """Do a job, and write its reports whether or not it was refused."""
    check_destinations(job.destinations, job.sources)
    spare_weights(job.options.report_files.values(), [job.model, job.against])
    subject = job.model or job.engine
    name = "MODEL" if subject and subject.parent == folder else str(subject or "")
    report, refusal = run_in_child(job, folder, Report(job.command, name), stop)
    if refusal:
        report.refuse(refusal)
    point_to_diagnose(report, job)
    write_reports(report, job.options.report_files)
    return report, refusal


def spare_weights(reports: Iterable[Path], models: Iterable[Path | None]) -> None:
    """Reports are written even after a refusal, so the child's own check comes too late."""
    if existing := [path for path in reports if path.is_file()]:
        from trtgraft.graph.io.load import data_files

        weights: set[Path] = set()
        for model in filter(None, models):
            with suppress(Error):  # the job says what is wrong with it
                weights |= data_files(model)
        check_destinations(existing, weights)

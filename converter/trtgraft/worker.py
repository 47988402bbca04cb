"""Run one command in a child process: check where it writes, run it, and write its reports."""

import gc
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path

from trtgraft.core.errors import Error, as_refusal
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.process import Worker
from trtgraft.core.report import Report
from trtgraft.report.diagnose_hint import diagnose_hints
from trtgraft.report.files import write_reports


@contextmanager
def work_folder() -> Iterator[Path]:
    """A temporary folder. While it exists, a failure of the file system becomes a refusal."""
    try:
        with tempfile.TemporaryDirectory(prefix="trtgraft-", ignore_cleanup_errors=True) as name:
            yield Path(name)
    except OSError as problem:
        raise as_refusal(problem) from None


def perform(
    job: Job, folder: Path, stop: threading.Event | None = None
) -> tuple[Report, Error | None]:
    """Do a job, and write its reports whether or not it was refused."""
    check_destinations(job.destinations, job.sources)
    spare_weights(job.destinations, job.models)
    subject = job.model or job.engine
    name = "MODEL" if subject and subject.parent == folder else str(subject or "")
    report, environment = Report(job.command, name), {"CUDA_VISIBLE_DEVICES": job.gpu or ""}
    with closing(
        Worker(folder, environment if job.gpu else {}, job.options.timeout, stop)
    ) as child:
        try:
            report, refusal = child.call(_in_child, job, folder, report)
        except Error as crash:
            refusal = crash
    if refusal:
        report.refuse(refusal)
    report.hints += diagnose_hints(report, job)
    write_reports(report, job.options.report_files)
    return report, refusal


def _in_child(job: Job, folder: Path, report: Report) -> tuple[Report, Error | None]:
    gc.disable()  # Imports make many objects and no garbage.
    from trtgraft.commands import do

    gc.freeze()
    gc.enable()
    try:
        do(job, folder, report)
    except Exception as problem:
        return report, as_refusal(problem)
    return report, None


def spare_weights(destinations: Iterable[Path], models: Iterable[Path | None]) -> None:
    """Refuse to overwrite a model's external data, which only reading the model reveals."""
    existing = [path for path in destinations if path.is_file()]
    if existing and (holders := [model for model in models if model and _may_name_files(model)]):
        from trtgraft.graph.io.load import data_files

        check_destinations(existing, (file for model in holders for file in data_files(model)))


def _may_name_files(model: Path) -> bool:
    """Search for the key that external data has, which is much quicker than importing onnx."""
    with suppress(OSError, ValueError):  # The job says what is wrong with the model.
        if model.is_file():
            with model.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
                return data.find(b"location") >= 0
    return False

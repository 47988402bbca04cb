"""What each command does. Jobs run in a child process, and fill in the report as they go."""

from collections.abc import Callable
from pathlib import Path

from trtgraft.commands import (
    bench,
    convert,
    diagnose,
    doctor,
    export_triton,
    inspect,
    latency,
    run,
    validate,
)
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.graph.io.load import data_files
from trtgraft.graph.io.save import data_path
from trtgraft.trt.kernel_caches import keeping_caches

_JOBS: dict[str, Callable[[Job, Path, Report], None]] = {
    "convert": convert.convert,
    "rewrite": convert.rewrite,
    "validate": validate.validate,
    "diagnose": diagnose.diagnose,
    "inspect": inspect.inspect,
    "run": run.run,
    "bench": bench.bench,
    "latency": latency.latency,
    "export-triton": export_triton.export_triton,
    "doctor": doctor.doctor,
}


def do(job: Job, folder: Path, report: Report) -> None:
    _spare_external_data(job)
    with keeping_caches(Path(job.options.cache) if job.options.cache else None):
        _JOBS[job.command](job, folder, report)


def _spare_external_data(job: Job) -> None:
    """Which files a model's weights are in is known only once it is read."""
    saved = [job.options.save_onnx, job.output if job.command in ("rewrite", "diagnose") else None]
    paths = [*job.destinations, *(data_path(Path(path)) for path in saved if path)]
    if existing := [path for path in paths if path.is_file()]:
        models = filter(None, (job.model, job.against))
        check_destinations(existing, [*job.sources, *(f for m in models for f in data_files(m))])

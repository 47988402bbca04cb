"""What each command does. Commands run in a child process, and fill in the report as they go."""

from importlib import import_module
from pathlib import Path

from trtgraft.commands import convert
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.graph.io.load import data_files
from trtgraft.graph.io.save import data_path
from trtgraft.trt.kernel_caches import keeping_caches


def do(job: Job, folder: Path, report: Report) -> None:
    """Call the function that has the command's name, in the module of that name."""
    _spare_external_data(job)
    name = job.command.replace("-", "_")
    module = convert if name == "rewrite" else import_module(f"{__name__}.{name}")
    with keeping_caches(job.options.cache_folder):
        getattr(module, name)(job, folder, report)


def _spare_external_data(job: Job) -> None:
    """Which files a model's weights are in is known only once it is read."""
    saved = [job.options.save_onnx, job.output if job.command in ("rewrite", "diagnose") else None]
    paths = [*job.destinations, *(data_path(Path(path)) for path in saved if path)]
    if existing := [path for path in paths if path.is_file()]:
        models = filter(None, (job.model, job.against))
        check_destinations(existing, [*job.sources, *(f for m in models for f in data_files(m))])

"""What each command does. Commands run in a child process, and fill in the report as they go."""

from importlib import import_module
from pathlib import Path

from trtgraft.commands import convert
from trtgraft.core.job import Job
from trtgraft.core.report import Report
from trtgraft.trt.kernel_caches import keeping_caches


def do(job: Job, folder: Path, report: Report) -> None:
    """Call the function that has the command's name, in the module of that name."""
    name = job.command.replace("-", "_")
    module = convert if name == "rewrite" else import_module(f"{__name__}.{name}")
    with keeping_caches(job.options.cache_folder):
        getattr(module, name)(job, folder, report)

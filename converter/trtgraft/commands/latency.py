"""Time a suite's engine. It is a job of its own, so that the suite can give it a whole GPU."""

from pathlib import Path

from trtgraft.commands.request import open_model, read_request
from trtgraft.compiler.build import Artifact
from trtgraft.compiler.device import Device
from trtgraft.compiler.toolchain import Toolchain, start_for_running
from trtgraft.core.job import Job
from trtgraft.core.manifest import read_manifest
from trtgraft.core.report import Report


def latency(job: Job, folder: Path, report: Report) -> None:
    assert job.engine
    options, artifact = job.options, Artifact(job.engine, read_manifest(job.engine))
    workload, _ = read_request(open_model(job.model, folder), options, report)
    target = start_for_running(artifact.manifest, options.tensorrt).target
    toolchain = Toolchain(target, options.plugins, options.cache_folder)
    report.latency = Device().time(artifact, toolchain, workload.usual_feeds)

"""Convert a suite's models, several at a time, each in a process of its own."""

import os
import queue
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from trtgraft.core.errors import Error
from trtgraft.core.files import check_destinations
from trtgraft.core.job import Job
from trtgraft.core.options import REPORT_OPTIONS
from trtgraft.core.process import Worker
from trtgraft.core.report import Report
from trtgraft.suite.file import Entry
from trtgraft.worker import perform, spare_weights, work_folder


def job_of(entry: Entry) -> Job:
    return Job("convert", entry.options, entry.model, output=entry.output)


def check_outputs(entries: Sequence[Entry], reports: list[Path], sources: list[Path]) -> None:
    """Refuse a suite in which anything written would overwrite what any model reads or writes."""
    jobs = list(map(job_of, entries))
    destinations = [*reports, *(path for job in jobs for path in job.destinations)]
    check_destinations(destinations, [*sources, *(path for job in jobs for path in job.sources)])
    spare_weights(destinations, (model for job in jobs for model in job.models))


def run_models(entries: Sequence[Entry], jobs: int, say: Callable[[str], None]) -> list[Report]:
    gpus = visible_gpus()
    with work_folder() as folder, closing(Worker(folder)) as janitor:
        janitor.guard_folder()
        conversions = [
            replace(_quiet(job_of(entry)), scratch=folder / f"{number}.engine")
            for number, entry in enumerate(entries)
        ]

        def converted(index: int, report: Report) -> None:
            entry = entries[index]
            report.name = entry.name
            say(f"{entry.name}: {report.outcome}")

        slots = [gpus[slot % len(gpus)] for slot in range(min(jobs, len(entries)))]
        reports = _run_all(conversions, slots, converted)
        timed = [
            (job, report)
            for entry, job, report in zip(entries, conversions, reports, strict=True)
            if entry.options.latency is not False
            and report.level == "engine"
            and report.exit_status in (0, 5)
        ]
        if timed:
            say("timing the engines...")
            _time(timed, gpus[:jobs])
    return reports


def _quiet(job: Job) -> Job:
    """Turn off a job's timing and reports, which the suite does after all conversions."""
    silence: dict[str, None] = dict.fromkeys(REPORT_OPTIONS)
    return replace(job, options=replace(job.options, latency=False, **silence))  # type: ignore[arg-type]


def _time(converted: Sequence[tuple[Job, Report]], gpus: Sequence[str | None]) -> None:
    """Time the engines, one to a GPU at a time, so that no job of ours disturbs another."""
    jobs = [
        Job(
            "latency",
            replace(job.options, save_onnx=None),
            job.model,
            engine=job.output or job.scratch,
        )
        for job, _ in converted
    ]
    for (_, report), timing in zip(converted, _run_all(jobs, gpus), strict=True):
        report.latency = timing.latency
        if timing.latency is None:
            report.warn(f"The engine was not timed: {timing.summary}")


def _run_all(
    jobs: Sequence[Job],
    slots: Sequence[str | None],
    finished: Callable[[int, Report], None] = lambda index, report: None,
) -> list[Report]:
    """Run the jobs in parallel. Each slot runs one at a time, on the GPU that it names."""
    free: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    for slot in slots:
        free.put(slot)
    stop = threading.Event()

    def run(index: int) -> Report:
        gpu = free.get()
        try:
            report = _run_one(replace(jobs[index], gpu=gpu), stop)
        finally:
            free.put(gpu)
        finished(index, report)
        return report

    with ThreadPoolExecutor(len(slots) or 1) as pool:
        try:
            futures = [pool.submit(run, index) for index in range(len(jobs))]
            while wait(futures, timeout=0.2).not_done:
                pass  # On Windows, Ctrl-C does not end a wait that has no timeout.
            return [future.result() for future in futures]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _run_one(job: Job, stop: threading.Event) -> Report:
    try:
        with work_folder() as folder:
            return perform(job, folder, stop)[0]
    except Error as refusal:
        report = Report(job.command, str(job.model))
        report.refuse(refusal)
        return report


def visible_gpus() -> list[str | None]:
    """Return a CUDA_VISIBLE_DEVICES value for each GPU, or [None] if there is no choice."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in (_installed_gpus() if listed is None else listed.split(","))]
    usable = names[: next((i for i, n in enumerate(names) if n in ("", "-1")), len(names))]
    return [*usable] if len(usable) > 1 else [None]


def _installed_gpus() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        answer = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=30, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return [line for line in answer.stdout.splitlines() if line.startswith("GPU-")]

"""Point a failed conversion to `diagnose`, with a command line ready to run."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import asdict, replace

from trtgraft.core.job import Job
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.core.shapes import format_shape

_PLAIN = (
    "data_loader_script",
    "kv_cache",
    "precision",
    "replay",
    "fallback",
    "random",
    "atol",
    "rtol",
    "tensorrt",
)


def diagnose_hints(report: Report, job: Job) -> list[str]:
    """Return the command for a conversion that failed and named no node, or nothing."""
    named = [d for d in report.decisions if d.action == "refused" and d.op]
    if job.command != "convert" or report.exit_status not in (1, 3) or named:
        return []
    options = job.options
    if options.precision == "auto":  # It failed in the precision at which the search ended.
        options = replace(options, precision=report.precision)
    words = ["trtgraft", "diagnose", report.model, *flags_of(options)]
    return [f"to find the node at fault, run: {shlex.join(words)}"]


def flags_of(options: Options) -> Iterator[str]:
    """Spell out the flags that decide what is built, and how it is judged."""
    for name, span in options.dims.items():
        yield f"--dim={name}={':'.join(map(str, span))}"
    for dims in options.profiles:
        yield "--profile=" + ",".join(f"{n}={':'.join(map(str, s))}" for n, s in dims.items())
    for name, value in options.fix.items():
        yield f"--fix={name}={json.dumps(value)}"
    yield from (f"--state={name}={output}" for name, output in options.state.items())
    for flag in ("shapes", "min_shapes", "opt_shapes", "max_shapes"):
        for name, shape in getattr(options, flag).items():
            yield f"--{flag.replace('_', '-')}={name}:{format_shape(shape)}"
    for flag in ("inputs", "expected", "plugins", "disable", "keep_fp32"):
        items = (item for item in getattr(options, flag) if isinstance(item, str))
        yield from (f"--{flag.replace('_', '-')}={item}" for item in items)
    yield from (
        f"--builder={entry}" for entry in options.builder.entries if entry != "verbose=True"
    )
    yield from ["--half-io"] * options.half_io
    for flag in ("bound", "lower"):
        for name, value in getattr(options, flag).items():
            yield f"--{flag}={value}" if name == "*" else f"--{flag}={name}={value}"
    for name, limits in options.outputs.items():
        yield from (f"--limit={name}:{k}={v}" for k, v in asdict(limits).items() if v is not None)
    for flag in _PLAIN:
        if getattr(options, flag) != getattr(Options(), flag):
            yield f"--{flag.replace('_', '-')}={getattr(options, flag)}"

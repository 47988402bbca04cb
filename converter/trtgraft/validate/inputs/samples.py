"""The user's samples and their expected outputs: checked once, and then loaded on demand."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.core.arrays import Feeds, conform
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import RNG_INPUT, TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.spool import spool
from trtgraft.validate.cases import Case
from trtgraft.validate.inputs.finder import Finder, Found, by_position
from trtgraft.validate.inputs.formats import read_arrays
from trtgraft.validate.inputs.loader_script import run_loader

_MOST_NAMED = 10  # files in one warning


def read_samples(
    options: Options,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec] = (),
    folder: Path | None = None,
    fixed: Feeds | None = None,
) -> tuple[list[Case], list[str]]:
    """Return a case for each sample, in the model's own types, and warnings about unused data.

    Arrays that are not in files of their own are kept in `folder`. A sample need not have the
    `fixed` inputs, and is left out if it gives one of them another value.
    """
    sources = list(options.inputs) or (
        [{}] if options.expected and not inputs and not options.data_loader_script else []
    )
    if options.data_loader_script:
        sources += spool(run_loader(options.data_loader_script), folder)
    outputs = [replace(spec, shape=None) for spec in outputs]  # declared shapes are often stale
    input_names, output_names = [s.name for s in inputs], [s.name for s in outputs]
    finder = Finder(inputs, "input", output_names, folder)
    found, warnings = list(finder.find(sources)), list[str]()
    spare = [RNG_INPUT, *(output_names if options.expected else ()), *(fixed or ())]
    free = [spec for spec in inputs if spec.name not in (fixed or ())]
    samples = [
        Case(name, _checked(one, free, "input", spare, warnings), generated=False)
        for name, one in zip(_unique([one.label for one in found]), found, strict=True)
    ]
    if options.expected:
        answers = Finder(outputs, "output", input_names, folder)
        given = list(answers.find(options.expected))
        if len(given) != len(samples):
            raise InputError(
                f"--expected holds {len(given)} set(s) of outputs, for {len(samples)} set(s) of "
                "inputs.",
                "They are paired in order: give one for each set in --inputs.",
            )
        loads = (_checked(one, outputs, "output", input_names, warnings) for one in given)
        samples = [
            replace(sample, expected_source=load, expected_is_explicit=True)
            for sample, load in zip(samples, loads, strict=True)
        ]
        samples = _agreeing(samples, found, inputs, fixed or {}, warnings)
        return samples, _distinct(warnings + _unused([finder, answers], options))
    for index, one in enumerate(found):
        if outputs and one.outputs:
            samples[index] = replace(
                samples[index], expected_source=_beside(one, outputs, warnings)
            )
    samples = _agreeing(samples, found, inputs, fixed or {}, warnings)
    return samples, _distinct(warnings + _unused([finder], options))


def _agreeing(
    samples: Sequence[Case],
    found: Sequence[Found],
    inputs: Sequence[TensorSpec],
    fixed: Feeds,
    warnings: list[str],
) -> list[Case]:
    """Keep the samples that the engine is for, so that no other sets its profile."""
    kept, others = list[Case](), list[Case]()
    for sample, one in zip(samples, found, strict=True):
        specs = [spec for spec in inputs if spec.name in fixed and spec.name in one.names]
        own = _load(one.load, specs) if specs else {}
        agrees = all(np.array_equal(array, fixed[name]) for name, array in own.items())
        (kept if agrees else others).append(sample)
    if others and not kept:
        raise InputError(
            "Every sample gives an input another value than --fix does.",
            "Give samples with the fixed value, or without that input.",
        )
    if others:
        named = ", ".join(sample.name for sample in others[:_MOST_NAMED])
        warnings.append(f"Left out {len(others)} sample(s) that contradict --fix: {named}.")
    return kept


def _beside(
    found: Found, outputs: Sequence[TensorSpec], warnings: list[str]
) -> Callable[[], Feeds] | None:
    """Return a loader of a data set's outputs. Nobody asked for them, so a fault only warns."""
    try:
        files = by_position(found.outputs, [spec.name for spec in outputs])
        stored = Found(found.label, files, partial(read_arrays, files))
        return _checked(stored, outputs, "output", (), warnings)
    except InputError as problem:
        warnings.append(f"The outputs in a test data set were not used. {problem}")
        return None


def _checked(
    found: Found, specs: Sequence[TensorSpec], kind: str, spare: Sequence[str], warnings: list[str]
) -> Callable[[], Feeds]:
    """Return a loader that is known to work. `spare` arrays are ignored without a warning."""
    names = [spec.name for spec in specs]
    missing = [name for name in names if name not in found.names]
    load = partial(_load, found.load, tuple(s for s in specs if s.name not in missing))
    try:
        for name in (n for n in found.names if n not in names and n not in spare):
            if missing:
                raise InputError(f"The model has no {kind} {name!r}.", suggest(name, missing))
            warnings.append(f"The array {name!r} was not used: the model has no such {kind}.")
        if missing and (kind == "input" or missing == names):
            raise InputError(f"No data for {', '.join(map(repr, missing))}.", f"Give every {kind}.")
        load()
    except InputError as problem:
        cause = problem.cause.replace("Input '", f"{kind.title()} '")
        raise InputError(f"{found.label}: {cause}", problem.remedy) from None
    return load


def _load(load: Callable[[], dict[str, Any]], specs: Sequence[TensorSpec]) -> Feeds:
    arrays = load()
    return {spec.name: conform(arrays[spec.name], spec) for spec in specs}


def _unique(labels: list[str]) -> list[str]:
    """Number repeated labels, since a report and a baseline tell cases apart by name."""
    seen: Counter[str] = Counter()
    unique = []
    for label in labels:
        seen[label] += 1
        unique.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return unique


def _unused(finders: list[Finder], options: Options) -> list[str]:
    """Name the files left out. One in a folder of both inputs and outputs need suit only one."""
    left = [{p.resolve() for files in f.left_out.values() for p in files} for f in finders]
    roots = [
        [Path(source).resolve() for source in sources if isinstance(source, str)]
        for sources in (options.inputs, options.expected)
    ]

    def is_used(path: Path) -> bool:
        return any(
            path not in unused and any(map(path.is_relative_to, folders))
            for unused, folders in zip(left, roots, strict=False)
        )

    warnings = []
    for why, files in (item for finder in finders for item in finder.left_out.items()):
        if paths := [str(path) for path in files if not is_used(path.resolve())]:
            more = f" and {len(paths) - _MOST_NAMED} more" * (len(paths) > _MOST_NAMED)
            warnings.append(f"Left out {', '.join(paths[:_MOST_NAMED])}{more}: {why}.")
    return warnings


def _distinct(warnings: list[str]) -> list[str]:
    return list(dict.fromkeys(warnings))

"""Measure what a fault truly does: in ONNX Runtime, against the same graph with no fault selected.

The inputs are fresh and the measure is written here, so neither comes from the validator.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from benchmarks.planted_faults.draw import CHANNEL, DECIDING, OPERATOR, SHAPE
from benchmarks.planted_faults.planting import NO_FAULT, Fault, Sizes, planted, selecting
from trtgraft.compiler.on_cpu import Runner, cpu_runner
from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.errors import BoundError
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.program import Program
from trtgraft.validate.oracle import RejectedInputsError

COUNTED_SHARE = 0.05


def channel_shift(got: Array, clean: Array) -> float:
    """Return the most that the slice at any index of any axis moves, over its own largest value."""
    if got.shape != clean.shape:
        return np.inf
    got, clean = np.atleast_1d(got.astype(np.float64), clean.astype(np.float64))
    moves, shift = np.nan_to_num(np.abs(got - clean), nan=np.inf, posinf=np.inf), 0.0
    for axis in range(clean.ndim):
        rest = tuple(other for other in range(clean.ndim) if other != axis)
        moved, scale = moves.max(rest, initial=0), np.abs(clean).max(rest, initial=0)
        with np.errstate(divide="ignore"):
            shift = max(shift, np.max(moved[moved > 0] / scale[moved > 0], initial=0))
    return float(shift)


@dataclass(frozen=True)
class Effect:
    """A fault's largest shift, which is 0 if no input that the model takes shows one."""

    shift: float
    # The shift when every decision goes as it does with no fault. Rounding alone can reorder a
    # detector's boxes, so a fault too small to see in any score can still shift them wholly.
    without_flips: float


def effects(program: Program, faults: Sequence[Fault], export: Path) -> list[Effect]:
    model = planted(program.model, faults)
    run, run_unflipped = cpu_runner(program, model), _with_clean_decisions(program, model)
    unseen = [dict(np.load(path)) for path in sorted(export.glob("unseen*.npz"))]
    usual = [(feeds, run(feeds | selecting(NO_FAULT))) for feeds in unseen]
    samples = sorted(export.glob("samples/*.npz"))
    smallest, largest = dict(np.load(samples[0])), dict(np.load(samples[-1]))

    def runs_at(sizes: Sizes, rng: np.random.Generator) -> list[tuple[Feeds, Feeds]]:
        for feeds in _resized(smallest, largest, sizes, rng):
            with suppress(RejectedInputsError):
                return [(feeds, run(feeds | selecting(NO_FAULT)))]
        return []

    def effect(number: int, fault: Fault) -> Effect:
        runs = runs_at(fault.only_at, np.random.default_rng(number)) if fault.only_at else usual
        shift = _largest_shift(run, number, runs)
        # The other kinds may lie in a decision itself, which is then wrong and not merely close.
        if run_unflipped and shift >= COUNTED_SHARE and fault.kind in (CHANNEL, SHAPE, OPERATOR):
            return Effect(shift, _largest_shift(run_unflipped, number, runs))
        return Effect(shift, shift)

    return [effect(number, fault) for number, fault in enumerate(faults, start=1)]


def _largest_shift(run: Runner, number: int, runs: Sequence[tuple[Feeds, Feeds]]) -> float:
    shifts = [0.0]
    for feeds, clean in runs:
        with suppress(RejectedInputsError, BoundError):
            outputs = run(feeds | selecting(number))
            shifts += (channel_shift(outputs[name], clean[name]) for name in clean)
    return max(shifts)


def _with_clean_decisions(program: Program, model: onnx.ModelProto) -> Runner | None:
    """Return a runner whose indices and masks are those of a run with no fault selected."""
    source = program.source.proto.graph
    if not any(node.op_type in DECIDING for node in all_nodes(source)):
        return None
    wiring, own = Wiring(model), {name for node in source.node for name in node.output}
    facts = {name: wiring.facts[name].rank_only() for name in wiring.data_tensors() if name in own}
    discrete = {name: fact for name, fact in facts.items() if not is_float(fact.dtype)}
    graph, inputs = wiring.fed_with((), discrete)
    decide, run = cpu_runner(program, wiring.showing(discrete)), cpu_runner(program, graph)

    def run_unflipped(feeds: Feeds) -> Feeds:
        clean = decide(feeds | selecting(NO_FAULT))
        decided = {name: clean[name] for name in inputs}
        return run(feeds | {inputs[name]: value for name, value in decided.items()}) | decided

    return run_unflipped


def _resized(
    smallest: Feeds, largest: Feeds, sizes: Sizes, rng: np.random.Generator
) -> Iterator[Feeds]:
    """Yield ways to cut the largest sample to one of the sizes. All but masks are shuffled."""
    size, full = int(rng.choice(sizes.members)), largest[sizes.input].shape[sizes.axis]
    fresh = {
        name: rng.permutation(a.ravel()).reshape(a.shape) if len(np.unique(a)) > 2 else a
        for name, a in largest.items()
    }

    def cut(*lengths: int) -> Feeds:
        """Shorten each dynamic axis that has one of these lengths."""
        feeds = {}
        for name, array in fresh.items():
            spans = zip(smallest[name].shape, array.shape, strict=True)
            ends = (n - (full - size) if n != least and n in lengths else n for least, n in spans)
            feeds[name] = np.array(array[tuple(map(slice, ends))])
        return feeds

    yield cut(full)
    # A mask may be as long as this axis and another together.
    yield from (cut(full, n) for a in largest.values() for n in a.shape if n > full)
    # Integers may be lengths or indices along this axis.
    yield {n: a.clip(max=size - 1) if a.dtype.kind == "i" else a for n, a in cut(full).items()}

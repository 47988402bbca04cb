"""Choose the layers to quantise, and measure their inputs' scales on the user's samples."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np

from trtgraft.compiler.on_cpu import runnable
from trtgraft.compiler.workload import Workload
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.precision import CALIBRATORS, Kept, Quantisation
from trtgraft.core.progress import announce
from trtgraft.core.recipe import Recipe
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.precision.layers import layers_of
from trtgraft.rewrites.precision.quantise import input_scale
from trtgraft.rewrites.program import Program
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle, OracleError

_BINS = 2048


def require_samples(precision: str, count: int, is_judged: bool = False) -> None:
    """Refuse to calibrate on generated values, or to judge on nothing but what was calibrated."""
    if not count:
        raise InputError(
            f"--precision {precision} is calibrated on real inputs, and none were given. "
            "Generated values would give scales that do not fit your data.",
            "Give --inputs or --data-loader-script, or --replay a manifest that holds the scales.",
        )
    if count < 2 and is_judged:
        raise InputError(
            f"--precision {precision} is judged on inputs that the calibration did not see, and "
            "only one set of inputs was given.",
            "Give two or more, and better a few dozen. Split a large batch into several files.",
        )


def calibrated(workload: Workload, lowered: Program, cast: Program, recipe: Recipe) -> Quantisation:
    """Give a scale to each layer of `cast` that can be quantised. `lowered` is its FP32 form."""
    plan = recipe.quantisation or Quantisation()
    if plan.calibrator not in CALIBRATORS:
        cause = f"The recipe names the calibrator {plan.calibrator!r}, and there is none such."
        raise InputError(cause, "Convert without --replay to calibrate again.")
    inputs = {node.name: node.input[0] for node in all_nodes(lowered.model.graph) if node.input}
    reasons = {each.node: each.why for each in plan.kept}
    chosen, weights_only, kept = {}, [], []
    for layer in layers_of(Surgery(cast.model, cast.source.folder)):
        name = layer.node.name
        if why := layer.obstacle(recipe.precision, cast.target) or reasons.get(name):
            kept.append(Kept(name, op_of(layer.node), why))
        elif name in plan.weights_only or layer.takes_only_weights(cast.target):
            weights_only.append(name)
        elif name in inputs:
            chosen[name] = inputs[name]
        else:
            kept.append(Kept(name, op_of(layer.node), "it stands in for a node that was repaired"))
    peaks = _peaks(workload, lowered, {*chosen.values()}, recipe) if chosen else {}
    scales = tuple((name, input_scale(peaks[x], recipe.precision)) for name, x in chosen.items())
    return replace(plan, scales=scales, weights_only=tuple(weights_only), kept=tuple(kept))


def _peaks(
    workload: Workload, lowered: Program, tensors: Collection[str], recipe: Recipe
) -> dict[str, float]:
    """Return the largest magnitude that each tensor is to keep. Larger ones will be clipped."""
    samples = [case for case in workload.cases if not (case.generated or case.held_out)]
    require_samples(recipe.precision, len(samples))
    calibrator = (recipe.quantisation or Quantisation()).calibrator
    exact, _ = emulated(runnable(lowered, lowered.model), exact=True)

    def magnitudes() -> Iterator[Feeds]:
        for sample in samples:
            announce(f"calibrating by {calibrator}", sample.name)
            values = oracle.run(sample.feeds)
            yield {name: np.abs(x[np.isfinite(x)]) for name, x in values.items()}

    peaks = dict.fromkeys(tensors, 0.0)
    try:
        oracle = Oracle(computing(exact, sorted(tensors)), lowered.source.folder)
        for run in magnitudes():
            peaks = {name: float(run[name].max(initial=peak)) for name, peak in peaks.items()}
        percentile = CALIBRATORS[calibrator]
        return peaks | _percentiles(magnitudes(), peaks, percentile) if percentile < 100 else peaks
    except OracleError as problem:
        raise ConversionError(
            f"The model cannot be calibrated, since it does not run on the CPU: {problem}.",
            "Check the inputs, or use --precision fp16.",
        ) from None


def _percentiles(runs: Iterator[Feeds], peaks: dict[str, float], share: float) -> dict[str, float]:
    """Use the collector of ONNX Runtime's calibrators, which themselves take only one shape."""
    from onnxruntime.quantization.calibrate import HistogramCollector  # slow to import

    collector = HistogramCollector("percentile", True, _BINS, 0, share, "same")
    # The first values settle the bins' width, so they must span all that will follow.
    spans = {name: np.array([0, peak], np.float32) for name, peak in peaks.items() if peak}
    with redirect_stdout(io.StringIO()):  # It prints its progress.
        collector.collect(spans)
        for run in runs:
            collector.collect({name: run[name] for name in spans if run[name].size})
        ranges: dict[str, Sequence[float]] = collector.compute_collection_result() if spans else {}
    # A tensor that is nearly always zero would lose all of its other values.
    return {name: float(ends[1]) for name, ends in ranges.items() if ends[1] > 0}

"""Compare an actual tensor with an expected one, under the limit that applies to one case."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.precision import QUANTISED
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Comparison
from trtgraft.graph.io.load import Model
from trtgraft.graph.surgery import Surgery
from trtgraft.validate import allowances
from trtgraft.validate.cases import Case
from trtgraft.validate.channels import FEW_VALUES, Channels, channel_rtol, deviations
from trtgraft.validate.compare import Tolerance, compare, distance, mismatch_in_form, signal_of
from trtgraft.validate.metrics import measured
from trtgraft.validate.noise import Noise
from trtgraft.validate.quantised import judge_quantised
from trtgraft.validate.reference import Reference
from trtgraft.validate.ties import only_ties_differ
from trtgraft.validate.upstream import Upstream, upstream_of

_LENGTH_SLACK = 0.05
# A few of the smallest steps that each arithmetic can take.
_UNDERFLOW = {"float16": 2.0**-22}
_FLOAT32_UNDERFLOW = 2.0**-120
_FLIPPED_CODES = "a run in which some quantised values round the other way"


class Comparer:
    """Judges tensors as outputs of `subject`. `signals` has each output's largest in any case."""

    def __init__(
        self, reference: Reference, subject: Model, limits: Tolerances, signals: Mapping[str, float]
    ) -> None:
        self._reference, self._subject = reference, subject
        self._limits, self._signals = limits, signals
        self._noise = Noise(reference)

    def compare(
        self, case: Case, actual: Feeds, expected: Feeds, precision: str
    ) -> list[Comparison]:
        """Judge each expected output. Any tensors may be expected, not only the reference's own."""
        return [
            self._compare(name, actual.get(name), want, case, precision)
            for name, want in expected.items()
        ]

    @cached_property
    def upstream(self) -> dict[str, Upstream]:
        """What feeds each output, in the reference or in the model that is converted."""
        surgeries, subject = [self._surgery], self._subject
        if subject.folder != self._reference.folder:
            surgeries.append(Surgery(subject.proto, subject.folder))
        return {spec.name: upstream_of(surgeries, spec.name) for spec in subject.outputs}

    def tolerance(self, output: str, precision: str) -> Tolerance:
        if (limits := self._limits.limits_for(output)).bound_the_error:
            return Tolerance(limits.rtol or 0.0, limits.atol or 0.0)
        return Tolerance(self.upstream[output].rtol(precision))

    @cached_property
    def _surgery(self) -> Surgery:
        return Surgery(self._reference.graph, self._reference.folder)

    def _compare(
        self, name: str, got: Array | None, want: Array, case: Case, precision: str
    ) -> Comparison:
        if (fault := mismatch_in_form(got, want)) is not None or got is None:
            return self._misshapen(name, fault or "", got, want, case)
        limits, tolerance = self._limits.limits_for(name), self.tolerance(name, precision)
        result = compare(name, got, want, tolerance)
        if not is_float(want.dtype):
            if result.verdict == FAILED and self._are_ties(name, got, want, case, tolerance):
                return Comparison(name, PASSED, note="indices differ only where their scores tie")
            return result
        if not result.max_error:
            exact = result if result.max_error is None else replace(result, channel_error=0.0)
            return measured(exact, got, want, limits)
        channels = Channels.of(got, want)
        result = replace(result, channel_error=channels.relative_error)
        if not limits.are_given and self.upstream[name].precision_under(precision) == QUANTISED:
            result = judge_quantised(result, got, want, self._signals.get(name, 0.0))
        elif not limits.are_given:
            if result.verdict == FAILED:
                result = self._reconsider(result, got, want, case, precision)
            result = self._by_channel(result, channels, case, precision)
        return measured(result, got, want, limits)

    def _own_run(self, name: str, shape: Collection[int], case: Case) -> Array | None:
        own = self._noise.own_run(case, name)
        return own if own is not None and own.shape == shape else None

    def _are_ties(self, name: str, got: Array, want: Array, case: Case, limit: Tolerance) -> bool:
        if self._own_run(name, want.shape, case) is None:
            return False
        output = next(tensor for tensor in self._surgery.graph.outputs if tensor.name == name)
        return only_ties_differ(self._surgery, output, case.feeds, got, want, limit)

    def _misshapen(
        self, name: str, fault: str, got: Array | None, want: Array, case: Case
    ) -> Comparison:
        """A length that is computed from data moves a little if rounding moves the data a lot."""
        failure = Comparison(name, FAILED, note=fault)
        if got is None or got.ndim != want.ndim or got.shape == want.shape:
            return failure
        sizes = zip(got.shape, want.shape, strict=True)
        near = all(abs(ours - theirs) <= _LENGTH_SLACK * theirs for ours, theirs in sizes)
        if not near or (own := self._own_run(name, want.shape, case)) is None:
            return failure
        signal = signal_of(own)
        for method, other in self._noise.other_runs(case, name).items():
            if other.shape != own.shape or (
                signal and allowances.is_unstable(distance(other, own), signal)
            ):
                note = f"{fault}, but the reference disagrees with itself, going by {method}"
                return Comparison(name, INCONCLUSIVE, note=note)
        return failure

    def _other_runs(self, name: str, own: Array, case: Case) -> dict[str, Array]:
        others = self._noise.other_runs(case, name)
        # One flipped code changes all later ones, so any rounding shows how far apart two runs are.
        if self.upstream[name].quantised and (run := self._noise.tf32_run(case, name)) is not None:
            others[_FLIPPED_CODES] = run
        return {method: other for method, other in others.items() if other.shape == own.shape}

    def _reconsider(
        self, failure: Comparison, got: Array, want: Array, case: Case, precision: str
    ) -> Comparison:
        """Before failing a whole output, see whether rounding explains the difference."""
        name = failure.output
        if (own := self._own_run(name, want.shape, case)) is None:
            return failure
        others, is_own = self._other_runs(name, own, case), np.array_equal(own, want, True)
        result = allowances.allow_for_spread(failure, got, own, others, is_own)
        if result.verdict == FAILED and precision == "tf32":
            rounded = self._noise.tf32_run(case, name)
            if rounded is not None and rounded.shape == own.shape:
                return allowances.allow_for_tf32(result, distance(rounded, own))
        return result

    def _by_channel(
        self, whole: Comparison, channels: Channels, case: Case, precision: str
    ) -> Comparison:
        """Hold each channel to its own scale, or to the noise that is measured in it."""
        name, upstream = whole.output, self.upstream[whole.output]
        rtol, arithmetic = upstream.rtol(precision), upstream.arithmetic(precision)
        share = channel_rtol(rtol)
        limits = share * channels.scales
        if whole.verdict == FAILED:
            usual = rtol * self._signals.get(name, 0.0)
            if np.prod(channels.shape) >= FEW_VALUES or channels.errors.max() > usual:
                return whole
            limits = np.minimum(limits, whole.limit or 0.0)
        limits = np.maximum(limits, _UNDERFLOW.get(arithmetic, _FLOAT32_UNDERFLOW))
        if "float64" in upstream.computed_types:
            limits = np.maximum(limits, channels.narrowing_allowance())
        if np.any(channels.errors > limits):
            runs = self._moves(whole, channels, case, arithmetic)
            if (raised := allowances.allow_for_noise(channels, limits, runs)) is None:
                return _unmeasured(whole, channels, limits)
            limits = raised
        if np.any(channels.errors > limits):
            return whole if whole.verdict == FAILED else _at_worst(whole, channels, limits, FAILED)
        if whole.verdict == FAILED:
            note = "limit widened: the output is near zero here, and carries its terms' rounding"
            limit, error = float(min(usual, limits.max())), min(whole.relative_error or 0.0, share)
            return replace(whole, verdict=PASSED, limit=limit, channel_error=error, note=note)
        if whole.verdict == PASSED:  # A channel that its noise excused counts as at its limit.
            return replace(whole, channel_error=min(channels.relative_error, share))
        return whole

    def _moves(
        self, whole: Comparison, channels: Channels, case: Case, arithmetic: str
    ) -> Iterator[Array]:
        """Yield how far each channel moves under the engine's rounding, and the reference's own."""
        name = whole.output
        if (own := self._own_run(name, channels.shape, case)) is None:
            return
        was_measured = False
        for moves in self._noise.by_channel(case, name, arithmetic):
            was_measured = True
            yield moves
        # A channel is allowed at least twice what is yielded.
        is_unsure = whole.verdict == INCONCLUSIVE
        multiple = allowances.FAR_MULTIPLE if is_unsure else allowances.ROUNDING_MULTIPLE
        if was_measured:
            for other in self._other_runs(name, own, case).values():
                yield deviations(other, own) * multiple / 2


def _unmeasured(whole: Comparison, channels: Channels, limits: Array) -> Comparison:
    """With no measure of noise, a lone value near zero says nothing, but a whole channel does."""
    limits = np.where(channels.solid, limits, np.inf)
    if whole.verdict != PASSED or np.all(channels.errors <= limits):
        return whole
    doubt = _at_worst(whole, channels, limits, INCONCLUSIVE)
    return replace(doubt, note=f"{doubt.note}, and its rounding could not be measured")


def _at_worst(whole: Comparison, channels: Channels, limits: Array, verdict: str) -> Comparison:
    """Report the channel that is furthest past its limit, in place of the whole output."""
    with np.errstate(over="ignore"):
        worst = int(np.argmax(channels.errors / limits))
    error, scale = float(channels.errors[worst]), float(channels.scales[worst])
    return replace(
        whole,
        verdict=verdict,
        max_error=error,
        limit=float(limits[worst]),
        channel_error=max(channels.relative_error, error / max(scale, error)),
        weak=False,
        note=f"channel {channels.place(worst)}, whose values reach {scale:.1e}, is off",
    )

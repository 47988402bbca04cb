"""Run the cases through a runner, and judge each output against the original model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.errors import BoundError, InputError
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.progress import announce
from trtgraft.core.report import FAILED, INCONCLUSIVE, PASSED, Check, Comparison
from trtgraft.graph.io.load import Model
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.cases import Case
from trtgraft.validate.compare import (
    DEFAULT_RTOL,
    Tolerance,
    compare,
    distance,
    mismatch_in_form,
    signal_of,
)
from trtgraft.validate.metrics import measured
from trtgraft.validate.oracle import Oracle, RejectedInputsError
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.rounding import FLOAT64, RoundingProbe
from trtgraft.validate.ties import only_ties_differ
from trtgraft.validate.upstream import Upstream, upstream_of

_ROUNDING_MULTIPLE = 3
_INCONCLUSIVE_SHARE = 0.1
_CLOSE_SNR = 50
_LENGTH_SLACK = 0.05
_TRY_FP32 = "TF32 rounds matrix operands to 11 bits, so the thing to try is: --precision fp32"


@dataclass(frozen=True)
class Judgement:
    """The checks of one runner, and what the user should be told about them."""

    checks: tuple[Check, ...] = ()
    warnings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()


class Validator:
    """Judges runners against the original model. Raises OracleError if nothing can run that."""

    def __init__(self, model: Model, cases: Sequence[Case], limits: Tolerances) -> None:
        announce("running the reference")
        self._limits = limits
        self._folder = model.folder
        self._graph = repaired(model.proto, model.folder)
        self._oracle = Oracle(self._graph, model.folder)
        self.reference = self._oracle.name
        self._probe = RoundingProbe(self._graph, model.folder, self._oracle)
        self._measurements: dict[tuple[str, int], Any] = {}
        self.warnings: list[str] = []
        self._within_bounds: set[str] = set()
        self._expected = [(c, want) for c in cases if (want := self._expect(c)) is not None]

    def _expect(self, case: Case) -> Feeds | None:
        try:
            return self._oracle.run(case.feeds)
        except RejectedInputsError as problem:
            if not case.generated:
                raise InputError(
                    f"The model rejects {case.name}: {problem}. Fix the data."
                ) from None
            rejection = f"The model rejects the inputs generated for {case.name!r} ({problem})."
            if case.essential:
                raise InputError(f"{rejection} Check the shapes, or give --inputs.") from None
            self.warnings.append(f"{rejection} That case is unchecked: add data for it.")
            return None

    @cached_property
    def _surgery(self) -> Surgery:
        return Surgery(self._graph, self._folder)

    def check(
        self, level: str, run: Callable[[Feeds], Feeds], precision: str, noise: str = "seeded"
    ) -> Judgement:
        """`noise` is `stock` or `unknown` for a runner that cannot be told what to draw."""
        checks, hints = [], []
        for case, expected in self._expected:
            announce(f"checking the {level}", case.name)
            if (actual := self._run_within_bounds(run, case)) is None:
                continue
            outputs = []
            for name, want in expected.items():
                got = actual.get(name)
                if (fault := mismatch_in_form(got, want)) is not None or got is None:
                    outputs.append(self._misshapen(name, fault or "", case, got, want))
                    continue
                result = compare(name, got, want, self._tolerance(name, precision))
                if result.verdict == FAILED and noise != "seeded" and self._upstream[name].noise:
                    result = _unseeded(name, got, run(case.feeds)[name], noise)
                elif result.verdict == FAILED:
                    result = self._reconsider(result, case, got, want, precision)
                outputs.append(measured(result, got, want, self._limits.limits_for(name)))
            shapes = {name: a.shape for name, a in case.feeds.items() if name != RNG_INPUT}
            setting = (level, case.name, case.generated, shapes, self.reference)
            checks.append(Check(*setting, tuple(outputs), case.held_out))
        verdicts = ((o.output, o.verdict) for check in checks for o in check.outputs)
        if precision == "tf32" and any(
            verdict == FAILED and self._upstream[name].matrix_products for name, verdict in verdicts
        ):
            hints.append(_TRY_FP32)
        close = (o for c in checks for o in c.outputs if o.verdict == FAILED and o.snr is not None)
        least = min((o.snr or 0.0 for o in close), default=0.0)
        if level == "engine" and precision == "fp32" and least >= _CLOSE_SNR:
            hints.append(
                f"the error is small, at {least:.0f} dB; if that will do, state your own limit, "
                f"such as: --limit snr={_CLOSE_SNR}"
            )
        return Judgement(tuple(checks), tuple(self.warnings), tuple(hints))

    def _run_within_bounds(self, run: Callable[[Feeds], Feeds], case: Case) -> Feeds | None:
        """Made-up inputs may pass a bound that the user chose. The user's own must not."""
        try:
            outputs = run(case.feeds)
        except BoundError as problem:
            if case.name in self._within_bounds:
                return {}  # the graph kept within it, so the engine is wrong
            if not case.generated:
                raise BoundError(f"{case.name}: {problem}") from None
            self.warnings.append(f"The inputs generated for {case.name!r} are unchecked. {problem}")
            return None
        self._within_bounds.add(case.name)
        return outputs

    def _misshapen(
        self, name: str, fault: str, case: Case, got: Array | None, want: Array
    ) -> Comparison:
        """A length that is computed from data moves a little if rounding moves the data a lot."""
        sizes = zip(got.shape, want.shape, strict=False) if got is not None else ()
        near = all(abs(ours - theirs) <= _LENGTH_SLACK * theirs for ours, theirs in sizes)
        if got is None or got.ndim != want.ndim or got.shape == want.shape or not near:
            return Comparison(name, FAILED, note=fault)
        for method, run in self._once("reference", case, self._probe.other_runs).items():
            other = run[name]
            if other.shape != want.shape or (
                _ROUNDING_MULTIPLE * distance(other, want)
                > _INCONCLUSIVE_SHARE * signal_of(want)
                > 0
            ):
                note = f"{fault}, but the reference disagrees with itself, going by {method}"
                return Comparison(name, INCONCLUSIVE, note=note)
        return Comparison(name, FAILED, note=fault)

    @cached_property
    def _upstream(self) -> dict[str, Upstream]:
        surgery = self._surgery
        return {output.name: upstream_of(surgery, output) for output in surgery.graph.outputs}

    def _tolerance(self, output: str, precision: str) -> Tolerance:
        if (limits := self._limits.limits_for(output)).bound_the_error:
            return Tolerance(limits.rtol or 0.0, limits.atol or 0.0)
        return Tolerance(self._upstream[output].rtol(precision))

    def _reconsider(
        self, failure: Comparison, case: Case, got: Array, want: Array, precision: str
    ) -> Comparison:
        """Before failing, see whether a tie or rounding explains the difference."""
        name = failure.output
        if not is_float(want.dtype):
            output = next(t for t in self._surgery.graph.outputs if t.name == name)
            tolerance = self._tolerance(name, precision)
            if only_ties_differ(self._surgery, output, case.feeds, got, want, tolerance):
                return Comparison(name, PASSED, note="indices differ only where their scores tie")
            return failure
        if failure.max_error is None or self._limits.limits_for(name).are_given:
            return failure
        announce("measuring rounding error", case.name)
        others = self._once("reference", case, self._probe.other_runs)
        # One flipped code changes all later ones, so any rounding shows how far apart two runs are.
        if self._upstream[name].quantised and (
            run := self._once("tf32", case, self._probe.tf32_run)
        ):
            others = {**others, "a run in which some quantised values round the other way": run}
        comparable = {m: run[name] for m, run in others.items() if run[name].shape == want.shape}
        result = _allow_for_rounding(failure, got, want, comparable)
        if result.verdict == FAILED and precision == "tf32":
            rounded = self._once("tf32", case, self._probe.tf32_run)
            if rounded and rounded[name].shape == want.shape:
                return _allow_for_tf32(result, distance(rounded[name], want))
        return result

    def _once(self, kind: str, case: Case, measure: Callable[[Feeds], Any]) -> Any:
        if (kind, id(case)) not in self._measurements:
            self._measurements[kind, id(case)] = measure(case.feeds)
        return self._measurements[kind, id(case)]


def _allow_for_tf32(failure: Comparison, effect: float) -> Comparison:
    """TF32 has FP16's significand, so it is never excused more than FP16 is."""
    widened = min(_ROUNDING_MULTIPLE * effect, DEFAULT_RTOL["float16"] * (failure.signal or 0.0))
    if not widened > (failure.limit or 0.0):
        return failure
    note = f"limit widened: TF32 rounding alone moves the reference by {effect:.1e}"
    verdict = PASSED if (failure.max_error or 0.0) <= widened else FAILED
    return replace(failure, verdict=verdict, limit=widened, note=note)


def _allow_for_rounding(
    failure: Comparison, got: Array, want: Array, others: dict[str, Array]
) -> Comparison:
    error, limit, signal = failure.max_error or 0.0, failure.limit or 0.0, failure.signal or 0.0
    spreads = [(distance(other, want), method) for method, other in others.items()]
    spread, method = max((s for s in spreads if np.isfinite(s[0])), default=(0.0, ""))
    measured = f"the reference is itself uncertain by {spread:.1e}, going by {method}"
    if FLOAT64 in others and (exact := distance(got, others[FLOAT64])) <= limit:
        return replace(
            failure, verdict=PASSED, max_error=exact, note=f"against float64: {measured}"
        )
    widened = _ROUNDING_MULTIPLE * spread
    if widened <= limit:
        return failure
    if widened > _INCONCLUSIVE_SHARE * signal:
        return replace(failure, verdict=INCONCLUSIVE, note=measured)
    verdict = PASSED if error <= widened else FAILED
    return replace(failure, verdict=verdict, limit=widened, note=f"limit widened: {measured}")


def _unseeded(name: str, first: Array, second: Array, noise: str) -> Comparison:
    if noise == "unknown" and first.tobytes() == second.tobytes():
        note = "it should be random, but two runs gave the same values; convert with trtgraft"
        return Comparison(name, FAILED, note=note)
    note = "it holds unseeded noise: only its shape was checked"
    return Comparison(name, INCONCLUSIVE, note=note)

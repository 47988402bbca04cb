"""Run the cases through a runner, and judge each output against the reference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.core.errors import BoundError, InputError
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.progress import announce
from trtgraft.core.report import (
    EXPECTED,
    FAILED,
    INCONCLUSIVE,
    OTHER_MODEL,
    PASSED,
    Check,
    Comparison,
    verdict_of,
)
from trtgraft.core.spool import Spooled
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.io.load import Model
from trtgraft.validate.cases import Case
from trtgraft.validate.compare import compare, distance, mismatch_in_form, signal_of
from trtgraft.validate.comparer import Comparer
from trtgraft.validate.oracle import OracleError, RejectedInputsError
from trtgraft.validate.reference import Answer, Reference
from trtgraft.validate.repeats import Unsteady

_FAR_OFF = 4  # times the limit, which is more than TF32 rounding is ever excused
_CLOSE_SNR = 50
_CLOSE_SHARE = 0.04
_TRY_FP32 = "TF32 rounds matrix operands to 11 bits, so the thing to try is: --precision fp32"
_STOPPED = "Checking stopped at the first case that failed. --keep-failed checks them all."
_NO_VALUES = "no evidence: it is empty or NaN in every case; give --inputs on which it has values"
_NO_ANSWER = "no evidence: the model cannot be run, and the expected outputs lack this one"


# Is given the runner's outputs for cases that differ. Returns the results of those that it passes.
Retrial = Callable[[Mapping[Case, Spooled]], Mapping[Case, Sequence[Comparison]]]


@dataclass(frozen=True)
class Judgement:
    """The checks of one runner, and what the user should be told about them."""

    checks: tuple[Check, ...] = ()
    warnings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()


class Validator:
    """Judges runners against `model`, or against the outputs that come with a case.

    `subject` is the model that is converted, if that is another, and `loaded` is `model` if it is
    loaded already. Raises OracleError if nothing gives the right outputs for any case. No inputs or
    outputs stay in memory between cases.
    """

    def __init__(
        self,
        model: Model,
        cases: Sequence[Case],
        limits: Tolerances,
        subject: Model | None = None,
        loaded: Reference | None = None,
    ) -> None:
        announce("running the reference")
        self._subject = subject or model
        self._reference = loaded or Reference(model, self._subject)
        self.reference, self._limits = self._reference.name, limits
        self.model = replace(model, proto=self._reference.graph)  # as it is run
        self.warnings: list[str] = []
        self._within_bounds: set[str] = set()
        self._answers = {case: answer for case in cases if (answer := self._answer(case))}
        if self._reference.problem and not self._answers:
            raise self._reference.problem
        signals: dict[str, float] = {}
        self._valued: dict[Case, set[str]] = {case: set() for case in self._answers}
        for case in self._answers:
            for name, want in self.expected(case).items():
                signals[name] = max(signals.get(name, 0.0), signal_of(want))
                if _has_values(want):
                    self._valued[case].add(name)
        self.comparer = Comparer(self._reference, self._subject, limits, signals)

    def _answer(self, case: Case) -> Answer | None:
        try:
            return self._reference.answer(case)
        except RejectedInputsError as problem:
            rejecter = OTHER_MODEL.capitalize() if self.reference == OTHER_MODEL else "The model"
            if not case.generated:
                raise InputError(
                    f"{rejecter} rejects {case.name}: {problem}.", "Fix the data."
                ) from None
            rejection = f"{rejecter} rejects the inputs generated for {case.name!r} ({problem})."
            if case.essential:
                raise InputError(rejection, "Check the shapes, or give --inputs.") from None
            self.warnings.append(f"{rejection} That case is unchecked: add data for it.")
        except OracleError:
            if not self._reference.problem:
                raise
            self.warnings.append(
                f"Only inputs with expected outputs are checked, since {self._reference.problem}."
            )
        return None

    @property
    def sources(self) -> list[str]:
        """What the cases are compared with."""
        return list(dict.fromkeys(answer.source for answer in self._answers.values()))

    def can_judge(self, case: Case) -> bool:
        return case in self._answers

    def expected(self, case: Case) -> Feeds:
        """Return the outputs that one of the checked cases should give."""
        return self._answers[case].load()

    def disputed_case(self, precision: str) -> Case | None:
        """Return a case on which the model itself misses the outputs that the user gave."""
        for case in (case for case, answer in self._answers.items() if answer.source == EXPECTED):
            with suppress(OracleError):
                own = self.judge(case, self._reference.run(case), precision)
                if any(result.verdict == FAILED for result in own):
                    return case
        return None

    def judge(self, case: Case, actual: Feeds, precision: str) -> list[Comparison]:
        """Compare one case's outputs. `comparer.compare` takes other expected tensors too."""
        return self.comparer.compare(case, actual, self.expected(case), precision)

    def check(
        self,
        level: str,
        run: Callable[[Feeds], Feeds],
        precision: str,
        noise: str = "seeded",
        retrial: Retrial | None = None,
        stops_at_failure: bool = False,
        only: Callable[[Case], bool] = lambda case: True,
    ) -> Judgement:
        """`noise` is `stock` or `unknown` for a runner that cannot be told what to draw."""
        checks, doubts = dict[Case, Check](), dict[Case, Spooled]()
        retrial, stopped = retrial if noise == "seeded" else None, []
        for case, answer in ((c, a) for c, a in self._answers.items() if only(c)):
            if (
                stops_at_failure
                and verdict_of(c for k, c in checks.items() if k not in doubts) == FAILED
            ):
                stopped = [_STOPPED]
                break
            announce(f"checking the {level}", case.name)
            if (actual := self._run_within_bounds(run, case)) is None:
                continue
            if isinstance(actual, Unsteady):
                actual = self._worst_of(case, [dict(actual), *actual.others], precision, noise)
            # Measuring rounding is slow, and of no use if a decision flipped, so it may wait.
            waits = retrial is not None and self._is_far_off(case, actual, precision)
            outputs = () if waits else tuple(self._results(case, actual, run, precision, noise))
            shapes = {name: a.shape for name, a in case.feeds.items() if name != RNG_INPUT}
            setting = (level, case.name, case.generated, shapes, answer.source)
            checks[case] = Check(*setting, outputs, case.held_out)
            if retrial and (waits or any(result.verdict != PASSED for result in outputs)):
                doubts[case] = Spooled(actual, self.model.folder)
                # Once decisions have excused one case, the others are settled together.
                if stops_at_failure and not any(c.through_decisions for c in checks.values()):
                    self._settle(doubts, checks, retrial, precision)
        if retrial:
            self._settle(doubts, checks, retrial, precision)
        valued = {n for case in (self._answers if stopped else checks) for n in self._valued[case]}
        settled = self._with_missing_evidence([*checks.values()], valued)
        hints, warnings = self._hints(settled, level, precision), (*self.warnings, *stopped)
        return Judgement(tuple(settled), tuple(dict.fromkeys(warnings)), tuple(hints))

    def _settle(
        self,
        doubts: dict[Case, Spooled],
        checks: dict[Case, Check],
        retrial: Retrial,
        precision: str,
    ) -> None:
        """Give each doubted case its final check, and empty `doubts`."""
        retried = {c: kept for c, kept in doubts.items() if self._may_retry(c, kept(), precision)}
        passed = retrial(retried) if retried else {}
        while doubts:
            case, kept = doubts.popitem()
            results = (
                passed.get(case) or checks[case].outputs or self.judge(case, kept(), precision)
            )
            is_excused = case in passed
            checks[case] = replace(checks[case], outputs=(*results,), through_decisions=is_excused)

    def _worst_of(self, case: Case, runs: Sequence[Feeds], precision: str, noise: str) -> Feeds:
        steady = {
            name: want
            for name, want in self.expected(case).items()
            if noise == "seeded" or not self.comparer.upstream[name].noise
        }

        def badness(actual: Feeds) -> tuple[int, int, float]:
            results = self.comparer.compare(case, actual, steady, precision)
            verdicts = [result.verdict for result in results]
            error = sum(result.relative_error or 0.0 for result in results)
            return verdicts.count(FAILED), verdicts.count(INCONCLUSIVE), error

        return max(runs, key=badness)

    def _is_far_off(self, case: Case, actual: Feeds, precision: str) -> bool:
        for name, want in self.expected(case).items():
            if mismatch_in_form(got := actual.get(name), want) or got is None:
                return True
            limit = self.comparer.tolerance(name, precision).limit(signal_of(want))
            slack = 1 if self.comparer.upstream[name].quantised else _FAR_OFF
            if is_float(want.dtype) and distance(got, want) > slack * limit:
                return True
        return False

    def _may_retry(self, case: Case, actual: Feeds, precision: str) -> bool:
        """A limit of the user's own is never widened, and their outputs must be the model's too."""
        limited = {
            name: want
            for name, want in self.expected(case).items()
            if is_float(want.dtype) and self._limits.limits_for(name).are_given
        }
        if any(
            r.verdict != PASSED for r in self.comparer.compare(case, actual, limited, precision)
        ):
            return False
        if self._answers[case].source != EXPECTED:
            return True
        with suppress(OracleError):
            own = self.judge(case, self._reference.run(case), precision)
            return all(result.verdict == PASSED for result in own)
        return False

    def _results(
        self, case: Case, actual: Feeds, run: Callable[[Feeds], Feeds], precision: str, noise: str
    ) -> Iterator[Comparison]:
        for name, want in self.expected(case).items():
            got = actual.get(name)
            is_unseeded = noise != "seeded" and self.comparer.upstream[name].noise
            if is_unseeded and got is not None and not mismatch_in_form(got, want):
                tolerance = self.comparer.tolerance(name, precision)
                if compare(name, got, want, tolerance).verdict == FAILED:
                    yield _unseeded(name, got, run(case.feeds)[name], noise)
                    continue
            yield from self.comparer.compare(case, actual, {name: want}, precision)

    def _run_within_bounds(self, run: Callable[[Feeds], Feeds], case: Case) -> Feeds | None:
        """Made-up inputs may pass a bound that the user chose. The user's own must not."""
        try:
            outputs = run(case.feeds)
        except BoundError as problem:
            if case.name in self._within_bounds:
                return {}  # the graph kept within it, so the engine is wrong
            if not case.generated:
                raise BoundError(f"{case.name}: {problem.cause}", problem.remedy) from None
            self.warnings.append(f"The inputs generated for {case.name!r} are unchecked. {problem}")
            return None
        self._within_bounds.add(case.name)
        return outputs

    def _with_missing_evidence(self, checks: list[Check], valued: set[str]) -> list[Check]:
        """Make an output inconclusive if no value of it was compared in any case."""
        names = [spec.name for spec in self._subject.outputs]
        seen = {result.output for check in checks for result in check.outputs}
        absent = [Comparison(n, INCONCLUSIVE, note=_NO_ANSWER) for n in names if n not in seen]

        def settled(result: Comparison) -> Comparison:
            name = result.output
            if result.verdict != PASSED or name in valued or name in self._always_empty:
                return result
            return replace(result, verdict=INCONCLUSIVE, note=_NO_VALUES)

        return [replace(c, outputs=(*map(settled, c.outputs), *absent)) for c in checks]

    @cached_property
    def _always_empty(self) -> set[str]:
        """The outputs that no input can fill. Annotations are dropped, as they may be stale."""
        bare = deepcopy(self._subject.proto)
        bare.graph.ClearField("value_info")
        for info in bare.graph.output:
            info.type.tensor_type.ClearField("shape")
        return {name for name, fact in infer(bare).items() if 0 in (fact.shape or ())}

    def _hints(self, checks: Sequence[Check], level: str, precision: str) -> Iterator[str]:
        failures = [result for c in checks for result in c.outputs if result.verdict == FAILED]
        if precision == "tf32" and any(
            self.comparer.upstream[result.output].matrix_products for result in failures
        ):
            yield _TRY_FP32
        # The SNR of a whole output says nothing of a small channel that is wrong.
        close = (r.snr if (r.relative_error or 1) < _CLOSE_SHARE else 0.0 for r in failures)
        least = min((snr or 0.0 for snr in close), default=0.0)
        if level == "engine" and precision == "fp32" and least >= _CLOSE_SNR:
            yield (
                f"the error is small, at {least:.0f} dB; if that will do, state your own limit, "
                f"such as: --limit snr={_CLOSE_SNR}"
            )


def _has_values(want: Array) -> bool:
    return not np.isnan(want).all() if is_float(want.dtype) else want.size > 0


def _unseeded(name: str, first: Array, second: Array, noise: str) -> Comparison:
    if noise == "unknown" and first.tobytes() == second.tobytes():
        note = "it should be random, but two runs gave the same values; convert with trtgraft"
        return Comparison(name, FAILED, note=note)
    note = "it holds unseeded noise: only its shape was checked"
    return Comparison(name, INCONCLUSIVE, note=note)

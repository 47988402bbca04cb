"""Read a trace: the values that a faulty run gave to some of the model's tensors.

A tensor far from the reference may only have inherited its error. So each is also compared with
what the reference makes of the run's own inputs to that node. Only a faulty node fails that.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError
from trtgraft.core.output_limits import Tolerances
from trtgraft.core.report import FAILED, Comparison
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.io.load import Model
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.validate.cases import Case
from trtgraft.validate.channels import Channels, channel_rtol
from trtgraft.validate.compare import DEFAULT_RTOL, Tolerance, compare, mismatch_in_form
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.upstream import MAY_USE_TF32
from trtgraft.validate.validator import Validator

_ONE_ROUNDING = 2.0**-24
_AGREEMENT = 1e-6  # of the signal
_NOTABLE_GAIN = 10
_MOST_SUSPECTS = 8


@dataclass(frozen=True)
class Finding:
    """What one trace shows: a faulty tensor, or else one that amplifies rounding error."""

    first_divergent: str | None
    fault: Comparison | None = None  # a tensor that is wrong for the inputs it was computed from
    nodes: tuple[int, ...] = ()  # those that compute it, or the amplified one, from seen tensors
    amplified: tuple[str, float] | None = None  # a tensor, and its error over its inputs'
    other_faults: tuple[str, ...] = ()


class Examiner:
    """Compares traces of one of the validator's cases. `watched` names the wrong outputs."""

    def __init__(
        self,
        model: Model,
        validator: Validator,
        case: Case,
        precision: str,
        watched: Collection[str],
    ) -> None:
        self.wiring = Wiring(model.proto)
        self._model, self._case, self._precision = model, case, precision
        self._validator, self._watched = validator, watched

    def wrong_outputs(self, trace: Feeds) -> list[str]:
        """Return the watched outputs that miss the limits that `convert` applies."""
        results = self._validator.judge(self._case, trace, self._precision)
        return [r.output for r in results if r.verdict == FAILED and r.output in self._watched]

    def harmless(self, trace: Feeds) -> set[str]:
        """Return the tensors of a CPU trace whose difference reaches no wrong output.

        A rewrite may keep a tensor's name and change its meaning, and make up for that further on.
        """
        wiring = self.wiring
        seen = [name for name in wiring.producer if name in trace]
        reference = self._run(wiring.showing(seen), {})
        shares = {name: _share(self._drift(name, trace, reference)) for name in seen}
        agreeing = {name for name in seen if shares[name] <= _AGREEMENT}
        harmful = set(wiring.behind(self.wrong_outputs(trace), agreeing))
        apart = (name for name in seen if shares[name] > DEFAULT_RTOL["fp32"])
        return {name for name in apart if wiring.producer[name] not in harmful}

    def examine(self, trace: Feeds) -> Finding:
        wiring = self.wiring
        relevant = wiring.behind(self.wrong_outputs(trace))
        made = (name for index in relevant for name in wiring.nodes[index].output)
        seen = [name for name in made if name in trace]
        reference = self._run(wiring.showing(seen), {})
        drift = {name: self._drift(name, trace, reference) for name in seen}
        first = next((name for name in seen if drift[name].verdict == FAILED), None)
        faults = self._faults(seen, trace, reference, first)
        if not faults:
            return self._amplifier(drift, first)
        fault = next((f for f in faults[:_MOST_SUSPECTS] if self._explains(f, faults, trace)), None)
        fault = fault or faults[0]
        others = tuple(other.output for other in faults if other is not fault)
        return Finding(first, fault, tuple(wiring.behind([fault.output], seen)), None, others)

    def _run(self, model: onnx.ModelProto, extra: Feeds) -> Feeds:
        folder = self._model.folder
        return Oracle(repaired(model, folder), folder).run({**self._case.feeds, **extra})

    def _drift(self, name: str, trace: Feeds, reference: Feeds) -> Comparison:
        if fault := mismatch_in_form(trace[name], reference[name]):
            return Comparison(name, FAILED, note=fault)
        rtol = DEFAULT_RTOL.get(self._precision, DEFAULT_RTOL["float16"])
        result = compare(name, trace[name], reference[name], Tolerance(rtol))
        if not result.max_error:
            return result
        error = Channels.of(trace[name], reference[name]).relative_error
        verdict = FAILED if error > channel_rtol(rtol) else result.verdict
        return replace(result, verdict=verdict, channel_error=error)

    def _feeding(
        self, shown: Iterable[str], fed: Iterable[str], trace: Feeds
    ) -> tuple[onnx.ModelProto, Feeds]:
        arrays = {name: trace[name].astype(self.wiring.facts[name].dtype) for name in fed}
        facts = {name: Fact(a.dtype, a.shape).rank_only() for name, a in arrays.items()}
        model, inputs = self.wiring.fed_with(shown, facts)
        return model, {inputs[name]: array for name, array in arrays.items()}

    def _faults(
        self, seen: list[str], trace: Feeds, reference: Feeds, first: str | None
    ) -> list[Comparison]:
        """Return the tensors that are wrong for their own operands, in the model's order."""
        sound = [n for n in seen if not mismatch_in_form(trace[n], reference[n])]
        sound = [name for name in sound if self.wiring.facts[name].is_plain]
        try:
            validator = self._local_validator(seen, sound, trace)
        except (InputError, OracleError):  # a wrong index or size, which the reference rejects
            seen = seen[: seen.index(first) + 1] if first else seen
            validator = self._local_validator(seen, {*sound} & {*seen} - {first}, trace)

        def failures(precision: str, names: Collection[str]) -> list[Comparison]:
            [check] = validator.check("trial", lambda feeds: trace, precision).checks
            failed = {result.output: result for result in check.outputs if result.verdict == FAILED}
            return [failed[name] for name in names if name in failed]

        found = failures(self._precision, seen)
        if found or self._precision != "tf32":
            return found
        return failures("fp32", [name for name in seen if not self._may_use_tf32(name, seen)])

    def _local_validator(self, seen: list[str], fed: Iterable[str], trace: Feeds) -> Validator:
        model, extra = self._feeding(seen, fed, trace)
        case = replace(self._case, source={**self._case.feeds, **extra}, essential=True)
        # A node is judged by its own operands, of which the user's outputs know nothing.
        case = replace(case, expected_source=None)
        return Validator(replace(self._model, proto=model), [case], Tolerances())

    def _may_use_tf32(self, name: str, seen: Collection[str]) -> bool:
        nodes = (self.wiring.nodes[index] for index in self.wiring.behind([name], seen))
        return any(
            node.op_type in MAY_USE_TF32
            or node.domain
            or any(a.HasField("g") for a in node.attribute)
            for node in nodes
        )

    def _explains(self, fault: Comparison, faults: list[Comparison], trace: Feeds) -> bool:
        """Is this tensor, put into the reference, enough to make an output wrong?"""
        if len(faults) == 1 or fault.output in self.wiring.outputs:
            return True
        try:
            return bool(self.wrong_outputs(self._run(*self._feeding([], [fault.output], trace))))
        except OracleError:
            return True

    def _amplifier(self, drift: dict[str, Comparison], first: str | None) -> Finding:
        """No node is at fault. Find the one across which the error grows most."""
        wiring = self.wiring
        shares = {name: _share(result) for name, result in drift.items()}
        gains = {}
        for name in (name for name, result in drift.items() if result.verdict == FAILED):
            read = (n for index in wiring.behind([name], drift) for n in wiring.reads[index])
            if inherited := max((shares.get(n, 0.0) for n in read), default=0.0):
                gains[name] = shares[name] / max(inherited, _ONE_ROUNDING)
        worst = max(gains, key=gains.__getitem__, default=None)
        if worst is None or gains[worst] < _NOTABLE_GAIN:
            return Finding(first)
        return Finding(first, None, tuple(wiring.behind([worst], drift)), (worst, gains[worst]))


def _share(result: Comparison) -> float:
    """Return the error over its scale, or 1 for a difference that has no size."""
    return 1.0 if result.relative_error is None else result.relative_error

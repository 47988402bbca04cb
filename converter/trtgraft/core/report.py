"""What a job did and what it proved. Every output format is made from one Report."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from trtgraft.core.coverage import Coverage
from trtgraft.core.errors import Error
from trtgraft.core.interface import InterfaceChange
from trtgraft.core.precision import Types
from trtgraft.core.shapes import Profile
from trtgraft.core.speed import Contender, Layer
from trtgraft.core.target import Target

PASSED, INCONCLUSIVE, FAILED = "passed", "inconclusive", "failed"
# A check's `reference`, where that is the user's own.
EXPECTED, OTHER_MODEL = "the expected outputs", "the reference model"

# Shares of max |reference|. A histogram counts errors up to each edge, then those past the last.
HISTOGRAM_EDGES = (0.0, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)


@dataclass(frozen=True)
class Decision:
    """What became of one node, and why."""

    node: str
    op: str
    rule: str
    action: str  # kept, rewritten, plugin, fallback or refused
    why: str
    remedy: str = ""  # The way out, for a node that is refused.

    @property
    def account(self) -> str:
        return "; ".join(filter(None, (self.why, self.remedy)))


@dataclass(frozen=True)
class Comparison:
    """One output against the reference, for one set of inputs at one level."""

    output: str
    verdict: str
    max_error: float | None = None
    limit: float | None = None
    signal: float | None = None  # max |reference|
    weak: bool = False
    note: str = ""
    cosine: float | None = None
    snr: float | None = None  # in dB
    top_k_agreement: float | None = None
    histogram: tuple[int, ...] = ()
    channel_error: float | None = None  # the largest error over its own channel's max |reference|

    @property
    def relative_error(self) -> float | None:
        """The error as a share of the output's scale or of a channel's, whichever is more."""
        if self.max_error is None:
            return None
        return max(self.max_error / (self.signal or 1.0), self.channel_error or 0.0)


@dataclass(frozen=True)
class Check:
    """One set of inputs, run at one level."""

    level: str
    case: str
    generated: bool
    shapes: dict[str, tuple[int, ...]]
    reference: str
    outputs: tuple[Comparison, ...]
    held_out: bool = False  # A search did not see these inputs.
    through_decisions: bool = False  # It passed against a reference that took the same decisions.
    kernels: tuple[str, ...] = ()  # The kinds of TensorRT-RTX's kernels that ran, if it has two.
    profile: int = 0  # The engine's optimisation profile that ran.


def verdict_of(checks: Iterable[Check]) -> str:
    """Return the worst verdict among the checks. With no check at all, it is inconclusive."""
    verdicts = {result.verdict for check in checks for result in check.outputs}
    return FAILED if FAILED in verdicts else PASSED if verdicts == {PASSED} else INCONCLUSIVE


def worst_error(checks: Iterable[Check]) -> float | None:
    """Return the largest error as a share of its scale, or None if one has no size."""
    results = [result for check in checks for result in check.outputs]
    if any(result.verdict == FAILED and result.max_error is None for result in results):
        return None
    return max((r.relative_error or 0.0 for r in results if r.signal), default=None)


def least_cosine(checks: Iterable[Check]) -> float | None:
    cosines = (result.cosine for check in checks for result in check.outputs)
    return min((cosine for cosine in cosines if cosine is not None), default=None)


@dataclass(frozen=True)
class Latency:
    """GPU time for one run, in milliseconds. Copies to and from the host are not counted."""

    shapes: dict[str, tuple[int, ...]]
    runs: int
    min: float
    median: float
    p90: float
    p99: float


@dataclass(frozen=True)
class Timing:
    """One way to run a model, as `bench` found it. On the CPU, times are by the wall clock."""

    runner: str
    latency: Latency
    runs_per_second: float


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found."""

    kind: str  # faulty, amplified, refused or unbuildable
    node: str | None  # None where several nodes are at fault together
    op: str | None
    nodes: tuple[str, ...]  # all that could not be cleared, `node` among them
    first_divergent: str | None = None  # a tensor
    builds: int = 0


@dataclass
class Report:
    """The result of one command. `passed` is None if nothing was validated."""

    command: str
    model: str
    passed: bool | None = None
    level: str | None = None  # The furthest level that ran.
    exit_status: int = 0
    summary: str = ""
    target: Target | None = None
    gpu: str | None = None
    precision: str | None = None
    types: Types | None = None  # for every precision but tf32 and fp32
    profile: Profile = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    interface_changes: list[InterfaceChange] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    details: dict[str, str | float] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    cached: bool | None = None  # did the engine come from the cache? None if there was no engine
    latency: Latency | None = None
    regressions: list[str] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    name: str | None = None  # in its suite
    roster: list[str] = field(default_factory=list)  # a suite's names, over all of its shards
    models: list["Report"] = field(default_factory=list)  # a suite's results
    timings: list[Timing] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)  # The passes that changed the graph.
    cause: str | None = None  # Why the command was refused.
    remedy: str | None = None
    coverage: Coverage | None = None
    profiles: list[Profile] = field(default_factory=list)  # `profile` is their union.
    contenders: list[Contender] = field(default_factory=list)  # from `tune`
    layers: list[Layer] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.name or self.model

    @property
    def parts(self) -> list["Report"]:
        """A report for each model."""
        return self.models if self.command == "check" else [self]

    @property
    def outcome(self) -> str:
        """The exit status in a word."""
        if self.passed is None:
            return "unchecked"
        return {0: PASSED, 1: FAILED, 5: INCONCLUSIVE}.get(self.exit_status, "error")

    @property
    def deciding_checks(self) -> list[Check]:
        """Those of the engine if it ran, and otherwise those of the graph and of an emulation."""
        return [c for c in self.checks if (c.level == "engine") == (self.level == "engine")]

    @property
    def weak_outputs(self) -> list[str]:
        """The outputs for which every deciding comparison is weak evidence."""
        results = [result for check in self.deciding_checks for result in check.outputs]
        return sorted({r.output for r in results} - {r.output for r in results if not r.weak})

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def refuse(self, error: Error) -> None:
        self.passed, self.exit_status, self.summary = False, error.exit_status, str(error)
        self.cause, self.remedy = error.cause, error.remedy

    def conclude(self, level: str, verdict: str) -> None:
        """Settle the outcome. Where evidence is missing, checks that all passed are not enough."""
        if verdict == PASSED and self.coverage and self.coverage.gaps:
            verdict = INCONCLUSIVE
        self.level, self.passed = level, verdict == PASSED
        self.exit_status = {PASSED: 0, FAILED: 1, INCONCLUSIVE: 5}[verdict]

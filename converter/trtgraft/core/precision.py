"""Which parts of an engine are narrower than FP32: the choice, and the account of what it gave."""

from dataclasses import dataclass

PRECISIONS = ("tf32", "fp32", "fp16", "bf16", "int8", "fp8", "auto")
CALIBRATED = ("int8", "fp8")
# The type of the nodes that are neither quantised nor kept in FP32.
HALF_TYPES = {"fp16": "float16", "bf16": "bfloat16", **dict.fromkeys(CALIBRATED, "float16")}
QUANTISED = "quantised"  # The name of the default tolerance for INT8 and FP8.
# By name, the percentile of an input's magnitudes above which they are clipped.
CALIBRATORS = {"minmax": 100.0, "percentile 99.999": 99.999, "percentile 99.99": 99.99}


def judged_as(precision: str) -> str:
    """The name of the default tolerance that applies."""
    return QUANTISED if precision in CALIBRATED else HALF_TYPES.get(precision, precision)


def built_as(precision: str) -> str:
    """Half types are written in the graph. The builder is told only how to treat the FP32 rest."""
    return "fp32" if precision == "fp32" else "tf32"


@dataclass(frozen=True)
class Kept:
    """A node of the rewritten graph that stays in FP32, or a layer that is not quantised."""

    node: str
    op: str
    why: str


@dataclass(frozen=True)
class Choice:
    """All that it takes to cast a rewritten graph in the same way again."""

    structure: str  # a digest of that graph's nodes, without its weights
    kept: tuple[Kept, ...]
    masks: tuple[str, ...]  # tensors whose huge negative values are clamped as they are cast
    half_io: bool = False
    only_repairs: bool = False  # the model has types of its own, and `kept` is all that changes


@dataclass(frozen=True)
class Quantisation:
    """All that it takes to quantise a cast graph in the same way again."""

    calibrator: str = "minmax"
    # Each quantised layer, with the scale of its input. None leaves them to be calibrated.
    scales: tuple[tuple[str, float], ...] | None = None
    weights_only: tuple[str, ...] = ()  # These layers compute in FP16, from weights kept as codes.
    kept: tuple[Kept, ...] = ()  # The layers that are not quantised at all.

    @property
    def layers(self) -> tuple[str, ...]:
        """The layers whose weights are quantised."""
        return (*(name for name, _ in self.scales or ()), *self.weights_only)


@dataclass(frozen=True)
class Trial:
    """One candidate of `--precision auto`, `int8` or `fp8`."""

    precision: str
    moved: int  # nodes moved back to FP32, or layers to FP16, for their error
    outcome: str
    error: float | None
    cosine: float | None = None  # the least, for INT8 and FP8


@dataclass(frozen=True)
class Types:
    """What was really built. Errors are the worst, as shares of their channel's scale."""

    nodes: dict[str, int]  # by type, the nodes that compute in it
    weights: dict[str, int]  # by type, the constant values
    kept: tuple[Kept, ...] = ()
    masks: tuple[str, ...] = ()
    error: float | None = None
    estimated: bool = False  # the errors are those of an emulation on the CPU
    speed_up: float | None = None  # over TF32
    trials: tuple[Trial, ...] = ()
    quantisation: Quantisation | None = None
    held_out_cosine: float | None = None  # the least, on the samples that were not calibrated on

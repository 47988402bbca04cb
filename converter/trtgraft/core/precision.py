"""Which parts of an engine are in half precision: the choice, and the account of what it gave."""

from dataclasses import dataclass

PRECISIONS = ("tf32", "fp32", "fp16", "bf16", "auto")
HALF_TYPES = {"fp16": "float16", "bf16": "bfloat16"}


def judged_as(precision: str) -> str:
    """The name of the default tolerance that applies."""
    return HALF_TYPES.get(precision, precision)


def built_as(precision: str) -> str:
    """Half types are written in the graph. The builder is told only how to treat the FP32 rest."""
    return "fp32" if precision == "fp32" else "tf32"


@dataclass(frozen=True)
class Kept:
    """A node of the rewritten graph that stays in FP32."""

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
class Trial:
    """One candidate of `--precision auto`."""

    precision: str
    moved: int  # nodes moved back to FP32 for their error
    outcome: str
    error: float | None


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

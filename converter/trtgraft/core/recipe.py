"""The recipe: one way of building a model, as plain data."""

from dataclasses import dataclass, field
from typing import Any

from trtgraft.core.build_options import DEFAULT_BUILD, BuildOptions
from trtgraft.core.precision import Choice, Quantisation
from trtgraft.core.shapes import Shape

SPLIT_LONG_SUMS = "split_long_sums"
ACCUMULATE_IN_FP32 = "accumulate_in_fp32"


@dataclass(frozen=True)
class Repair:
    """An equivalent form for some nodes of the lowered graph, on which TensorRT failed."""

    form: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    """Every choice that decides what is built from a model, apart from its ranges.

    A recipe may leave `choice`, `quantisation` and `recorded_bounds` open. Compiling measures them
    on the sample inputs, and the manifest stores the completed recipe, which needs no measuring.
    """

    precision: str = "tf32"
    keep_fp32: tuple[str, ...] = ()  # Patterns of the nodes that the user keeps in FP32.
    half_io: bool = False
    choice: Choice | None = None
    quantisation: Quantisation | None = None
    casts_remainder: bool = False  # The float part of a model that came quantised is cast too.
    repairs: tuple[Repair, ...] = ()
    fixed_shapes: tuple[dict[str, Shape], ...] = ()  # Each gets a profile of its own, for speed.
    enabled: tuple[str, ...] = ()  # The optional passes that run.
    disabled: tuple[str, ...] = ()
    lower: dict[str, str] = field(default_factory=dict)  # By operator, with "*" for the rest.
    random: str = "seeded"
    fix: dict[str, Any] = field(default_factory=dict)  # The inputs that are constants, by name.
    kv_cache: int | None = None  # How many positions a decoder's buffers hold.
    state: dict[str, str] = field(default_factory=dict)  # The pairs that the user named.
    bound: dict[str, int] = field(default_factory=dict)  # As the user gave them with --bound.
    recorded_bounds: tuple[tuple[str, int], ...] = ()  # As an earlier compilation settled them.
    fallback: str | None = None
    plugins: tuple[str, ...] = ()  # A manifest is data, so these load only if --plugins names them.
    builder: BuildOptions = DEFAULT_BUILD
    judged_as: str | None = None  # The precision whose default limit applies, if it is another.

    @property
    def limit(self) -> str:
        return self.judged_as or self.precision

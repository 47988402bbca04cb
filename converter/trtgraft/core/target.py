"""The TensorRT that will build the engine, and its known faults, as the rewrites see it."""

from dataclasses import dataclass
from typing import Literal

RTX = "tensorrt-rtx"
STANDARD = "tensorrt"

# TensorRT-RTX runs a new shape on general kernels first, and meanwhile compiles specialised ones.
# That is "adaptive". The next two keep to one kind, so that a check knows which ran. All three
# replay repeated runs as a CUDA graph. "timed" is specialised, and leaves graphs to the stopwatch.
Kernels = Literal["adaptive", "first", "specialised", "timed"]

# Where the parser imports no plugins, one enters an engine as a RoiAlign, which has three inputs.
GRAFT_INPUTS = 3

MERGES_CUMSUMS = "merges-cumsums"
RESIZE_AFTER_LOOP = "resize-after-loop"
ELU_BETWEEN_LOOPS = "elu-between-loops"
MIXES_UP_PRODUCTS = "mixes-up-products"
BRANCHES_OF_ONE_SHAPE = "branches-of-one-shape"
STALE_SHAPES_IN_BRANCHES = "stale-shapes-in-branches"
DROPS_REJOINED_PIECES = "drops-rejoined-pieces"
RACES_ON_SHORTCUTS = "races-on-shortcuts"
COMPILES_EACH_LENGTH = "compiles-each-length"
OVERWRITES_STATES = "overwrites-states"
RESTARTS_LOOPS = "restarts-loops"
NO_INT8_CONVOLUTIONS = "no-int8-convolutions"
UNSCALED_FP8_CONVOLUTIONS = "unscaled-fp8-convolutions"
NO_4_BIT_PRODUCTS = "no-4-bit-products"
NO_WORKSPACE_IN_LOOPS = "no-workspace-in-loops"

# A probe of one node cannot find these. Each is (fault, flavour, first release, first fixed).
_KNOWN_FAULTS: tuple[tuple[str, str, tuple[int, int], tuple[int, int] | None], ...] = (
    # github.com/NVIDIA/TensorRT/issues/4513 and /4551. Seen up to 10.11; neither names a fix.
    (MERGES_CUMSUMS, STANDARD, (10, 8), None),
    (RESIZE_AFTER_LOOP, RTX, (1, 6), None),  # the builder fails: insert_point is not in bb
    (ELU_BETWEEN_LOOPS, RTX, (1, 6), None),  # the builder fails: CHECK(false) in shape.cpp
    (MIXES_UP_PRODUCTS, RTX, (1, 6), None),  # MaxViT is wrong at batch 2
    (BRANCHES_OF_ONE_SHAPE, RTX, (1, 6), None),  # the run fails: call to stub applyGenericCopy
    # After a run at the opt shapes, a branch keeps them, and leaves a larger output half written.
    (STALE_SHAPES_IN_BRANCHES, RTX, (1, 6), None),
    (DROPS_REJOINED_PIECES, RTX, (1, 6), None),  # no kernel writes the Concat's result
    (RESTARTS_LOOPS, RTX, (1, 6), None),  # the loop is wrong, or never ends
    (RACES_ON_SHORTCUTS, RTX, (1, 6), (1, 7)),  # in a kernel for Hopper, which 1.7 refuses
    (COMPILES_EACH_LENGTH, RTX, (1, 6), (1, 7)),  # for a convolution; seen on Hopper
    (OVERWRITES_STATES, RTX, (1, 6), None),  # a reduction reads the state one iteration ahead
    (NO_INT8_CONVOLUTIONS, RTX, (1, 6), (1, 7)),  # the builder fails
    (UNSCALED_FP8_CONVOLUTIONS, RTX, (1, 6), (1, 7)),  # the result is not scaled; 1.7 is untried
    (NO_4_BIT_PRODUCTS, RTX, (1, 6), (1, 7)),  # on an H200 the load fails: no valid engine configs
    (NO_WORKSPACE_IN_LOOPS, RTX, (1, 6), None),  # for a plugin: wksp with TYPE unspecified
)


@dataclass(frozen=True)
class Target:
    """One flavour and version of TensorRT."""

    flavour: str
    version: str
    imports_plugins: bool = False  # This is probed only if the model might use a plugin.

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split(".")[:2])

    @property
    def updates_in_place(self) -> bool:
        """Whether it is known to have the layer that writes into a decoder's cache."""
        return self.flavour == RTX and self.release >= (1, 6)

    def has_fault(self, fault: str) -> bool:
        return any(
            (name, flavour) == (fault, self.flavour)
            and first <= self.release
            and (fixed is None or self.release < fixed)
            for name, flavour, first, fixed in _KNOWN_FAULTS
        )

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.flavour == RTX else 'TensorRT'} {self.version}"

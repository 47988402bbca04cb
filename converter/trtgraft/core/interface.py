"""A model's inputs and outputs, and the ways in which its engine's may differ from them."""

from dataclasses import dataclass

from trtgraft.core.shapes import Shape, format_shape

RNG_INPUT = "trtgraft_rng"
OVERFLOW_OUTPUT = "trtgraft_overflow"
CACHE_LENGTH_INPUT = "trtgraft_cache_length"


@dataclass(frozen=True)
class TensorSpec:
    """The name, type and shape of an input or output. A dimension is a size, a name or None."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None

    @property
    def static_shape(self) -> Shape | None:
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else None

    @property
    def is_static(self) -> bool:
        return self.static_shape is not None

    @property
    def of_any_size(self) -> "TensorSpec":
        return TensorSpec(self.name, self.dtype, self.shape and (None,) * len(self.shape))

    @property
    def could_be_a_shape(self) -> bool:
        short = self.is_static and len(self.shape or ()) <= 1 and self.shape != (0,)
        return short and self.dtype in ("int32", "int64")

    @property
    def value_count(self) -> int:
        """How many values an input that is itself a shape holds."""
        return int(self.shape[0] or 0) if self.shape else 1

    @property
    def type_text(self) -> str:
        shape = "of unknown rank" if self.shape is None else format_shape(self.shape)
        return f"{self.dtype} {shape}"


@dataclass(frozen=True)
class InterfaceChange:
    """One difference between the engine's tensors and the model's."""

    tensor: str
    kind: str  # added, retyped or renamed
    to: str  # the engine's type, or its name

    def __str__(self) -> str:
        added = "is a new output," if self.tensor == OVERFLOW_OUTPUT else "is a new input,"
        verb = {"added": added, "retyped": "is carried as", "renamed": "is named"}
        return f"{self.tensor} {verb[self.kind]} {self.to}"

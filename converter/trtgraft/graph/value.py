"""Python's arithmetic and comparison operators for the tensors of a `Builder`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.protos import onnx_type
from trtgraft.graph.surgery import Tensor

if TYPE_CHECKING:
    from trtgraft.graph.builder import Builder


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a formula. Its operators add nodes, and a Python number takes its type."""

    builder: "Builder"
    tensor: Tensor

    @property
    def fact(self) -> Fact:
        return self.builder.surgery.fact(self.tensor)

    @property
    def dtype(self) -> Any:
        return self.fact.dtype

    def to(self, dtype: Any) -> "Value":
        if self.dtype is not None and self.dtype == dtype:
            return self
        cast = self.builder.Cast(self, to=onnx_type(dtype))
        if cast.dtype is None:
            self.builder.surgery.retype(cast.tensor.name, np.dtype(dtype))
        return cast

    def __add__(self, other: "Operand") -> "Value":
        return self.builder.Add(self, other)

    def __radd__(self, other: "Operand") -> "Value":
        return self.builder.Add(other, self)

    def __sub__(self, other: "Operand") -> "Value":
        return self.builder.Sub(self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return self.builder.Sub(other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self.builder.Mul(self, other)

    def __rmul__(self, other: "Operand") -> "Value":
        return self.builder.Mul(other, self)

    def __rtruediv__(self, other: "Operand") -> "Value":
        return self.builder.Div(other, self)

    def __truediv__(self, other: "Operand") -> "Value":
        """Divide as ONNX does, so that integers round towards zero."""
        return self.builder.Div(self, other)

    def __mod__(self, other: "Operand") -> "Value":
        return self.builder.Mod(self, other)

    def __neg__(self) -> "Value":
        return self.builder.Neg(self)

    def __lt__(self, other: "Operand") -> "Value":
        return self.builder.Less(self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.builder.Greater(self, other)

    def __le__(self, other: "Operand") -> "Value":
        return self.builder.LessOrEqual(self, other)

    def __ge__(self, other: "Operand") -> "Value":
        return self.builder.GreaterOrEqual(self, other)

    def __and__(self, other: "Value") -> "Value":
        return self.builder.And(self, other)

    def __or__(self, other: "Value") -> "Value":
        return self.builder.Or(self, other)

    def __invert__(self) -> "Value":
        return self.builder.Not(self)


Operand = Value | int | float

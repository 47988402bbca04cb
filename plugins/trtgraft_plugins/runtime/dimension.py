"""Symbolic sizes, which let one shape rule serve both while building and while running."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def _operator(name: str, swapped: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def apply(self: "Symbol", other: Any) -> "Symbol":
        left, right = (other, self) if swapped else (self, other)
        return self.algebra.combine(name, left, right)

    return apply


@dataclass(frozen=True, eq=False)
class Symbol:
    """A size that is unknown until the engine runs. It supports +, -, * and //."""

    algebra: "Algebra"
    expression: Any

    __add__ = __radd__ = _operator("SUM")
    __mul__ = __rmul__ = _operator("PROD")
    __sub__, __rsub__ = _operator("SUB"), _operator("SUB", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("FLOOR_DIV"), _operator("FLOOR_DIV", swapped=True)


@dataclass(frozen=True)
class Algebra:
    """Converts between TensorRT's dimension expressions and tuples of ints and symbols."""

    trt: Any
    builder: Any

    def shape(self, dims: Any) -> tuple[Any, ...]:
        sizes = (dims[axis] for axis in range(len(dims)))
        return tuple(
            size.get_constant_value() if size.is_constant() else Symbol(self, size)
            for size in sizes
        )

    def dims(self, shape: tuple[Any, ...]) -> Any:
        dims = self.trt.DimsExprs(len(shape))
        for axis, size in enumerate(shape):
            dims[axis] = self._expression(size)
        return dims

    def combine(self, name: str, left: Any, right: Any) -> Symbol:
        operation = getattr(self.trt.DimensionOperation, name)
        operands = self._expression(left), self._expression(right)
        return Symbol(self, self.builder.operation(operation, *operands))

    def _expression(self, size: Any) -> Any:
        return size.expression if isinstance(size, Symbol) else self.builder.constant(size)

"""Recompute nodes in a wider float type, with no rounding between one and the next."""

from typing import Any

from trtgraft.core.arrays import is_float
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Tensor


class Widener:
    """Widens nodes one by one, and hands each wide result straight to the next wide node."""

    def __init__(self, dtype: Any) -> None:
        self._dtype = dtype
        self._twins: dict[str, Tensor] = {}

    def has_twin(self, tensor: Tensor) -> bool:
        return tensor.name in self._twins

    def recompute(self, b: Builder) -> list[Value]:
        """Repeat the builder's node on wide operands, and cast back for the narrow readers."""
        operands, outputs = [self.wide(b, tensor) for tensor in b.node.inputs], b.node.outputs
        results = b.emit_like(b.surgery.proto_of(b.node), operands, len(outputs))
        return list(map(self.narrowed, results, outputs))

    def narrowed(self, result: Value, output: Tensor) -> Value:
        narrow = result.builder.surgery.fact(output).dtype
        if narrow is None or narrow == result.dtype:
            return result
        self._twins[output.name] = result.tensor
        return result.to(narrow)

    def wide(self, b: Builder, tensor: Tensor) -> Value:
        value = b.value(self._twins.get(tensor.name, tensor))
        return value.to(self._dtype) if value.dtype is not None and is_float(value.dtype) else value

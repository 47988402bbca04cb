"""A rewritten graph as the precision rules see it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from trtgraft.graph.analysis.infer import Facts
from trtgraft.graph.formulas.constants import is_constant
from trtgraft.graph.protos import all_nodes, onnx_type, subgraphs_of
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, walk
from trtgraft.rewrites.precision.operators import (
    HALVED,
    LOWERED_LOOSELY,
    POSITION_OPERANDS,
    PRODUCTS,
    SIZES,
    TOTALS,
    UNBUILDABLE,
)
from trtgraft.rewrites.precision.ranges import Span

HEADROOM = 4  # for inputs that go further than the samples


@dataclass
class View:
    """A lowered graph with what the precision rules need: ranges, sizes and nodes' origins."""

    surgery: Surgery
    half: np.dtype[Any]
    origins: Mapping[str, onnx.NodeProto]  # the original node behind each that a rewrite made
    spans: dict[str, Span] = field(default_factory=dict)
    largest: Facts = field(default_factory=dict)  # at the profile's max

    def __post_init__(self) -> None:
        self.all_nodes = list(walk(self.surgery.graph))
        # These are the nodes that have a float type to choose, in order.
        self.nodes = [
            node
            for node in self.all_nodes
            if op_of(node) not in (*SIZES, "Constant")
            and self.floats((*node.inputs, *node.outputs))
        ]
        graphs = [self.surgery.graph, *(g for node in self.all_nodes for g in node.subgraphs())]
        self.returned = {tensor.name for graph in graphs for tensor in graph.outputs}
        self._readers: dict[str, list[Node]] = {}
        for node in (node for node in self.all_nodes if op_of(node) not in SIZES):
            for tensor in node.inputs:
                self._readers.setdefault(tensor.name, []).append(node)

    @property
    def format(self) -> Any:
        return ml_dtypes.finfo(self.half)  # type: ignore[no-untyped-call]

    @property
    def limit(self) -> float:
        """The largest magnitude that is trusted to the half type."""
        return float(self.format.max) / HEADROOM

    @property
    def structure(self) -> str:
        """A hash of the nodes' names and operators, which ties a stored choice to this graph."""
        text = json.dumps([(node.name, op_of(node)) for node in self.all_nodes])
        return hashlib.sha256(text.encode()).hexdigest()

    def floats(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [t for t in tensors if t.name and self.surgery.fact(t).dtype == np.float32]

    def operands(self, node: Node) -> list[Tensor]:
        """Return the inputs that are cast if the node is."""
        fixed = POSITION_OPERANDS.get(op_of(node), ())
        return self.floats(t for index, t in enumerate(node.inputs) if index not in fixed)

    def readers(self, tensor: Tensor) -> list[Node]:
        """Return the nodes that consume this tensor's values, excluding Shape and Size."""
        return self._readers.get(tensor.name, [])

    def is_constant(self, tensor: Tensor) -> bool:
        return self.surgery.fact(tensor).value is not None or is_constant(tensor)

    def span(self, tensor: Tensor) -> Span | None:
        while tensor.name not in self.spans:
            if (values := self.surgery.values_of(tensor)) is not None:
                self.spans[tensor.name] = Span.of(values)
            elif tensor.inputs and op_of(tensor.inputs[0]) in ("Identity", "Transpose", "Reshape"):
                tensor = tensor.inputs[0].inputs[0]
            else:
                return None
        return self.spans[tensor.name]

    def peak(self, tensor: Tensor, unknown: float = np.inf) -> float:
        span = self.span(tensor)
        return unknown if span is None else span.peak

    def origin(self, node: Node) -> str:
        """Return the node's operator or, if a rewrite made it, the operator that it replaces."""
        source = self.origins.get(node.name)
        if source is None or op_of(node) in TOTALS:
            return op_of(node)
        # A loop's copy no longer tells which of its nodes stand in for what.
        inner = (n.op_type for body in subgraphs_of(source) for n in all_nodes(body))
        exact = (op for op in inner if op not in LOWERED_LOOSELY and op_of(node) not in PRODUCTS)
        return next(exact, source.op_type)

    def has_half_form(self, node: Node) -> bool:
        tensors = (t for t in (*node.inputs, *node.outputs) if t.name)
        return (
            op_of(node) in HALVED
            and (node.op, self.half.name) not in UNBUILDABLE
            and all(self.surgery.fact(tensor).dtype is not None for tensor in tensors)
            and _takes(node.op, self.surgery.opset, onnx_type(self.half))
        )


@cache
def _takes(op: str, opset: int, half: int) -> bool:
    if not onnx.defs.has(op, opset):
        return False
    wanted = f"tensor({onnx.TensorProto.DataType.Name(half).lower()})"
    constraints = onnx.defs.get_schema(op, opset).type_constraints
    floats = [c.allowed_type_strs for c in constraints if "tensor(float)" in c.allowed_type_strs]
    return bool(floats) and wanted in floats[0]

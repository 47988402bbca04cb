"""Copy a loop's body, with padded tensors in the place of those whose sizes change."""

from collections.abc import Iterable
from contextlib import suppress

from trtgraft.graph.analysis.flow import POINTWISE, SIZED_BY_DATA, ancestors, size_operands
from trtgraft.graph.builder import Value
from trtgraft.graph.formulas.control_flow import copy_nodes
from trtgraft.graph.protos import RANDOM_OPS
from trtgraft.graph.surgery import Node, has_subgraphs, op_of, with_nested
from trtgraft.rewrites.lowering.control.padded.arithmetic import ARITHMETIC
from trtgraft.rewrites.lowering.control.padded.entries import follow_entries
from trtgraft.rewrites.lowering.control.padded.moves import MOVES
from trtgraft.rewrites.lowering.control.padded.reshapes import RESHAPES
from trtgraft.rewrites.lowering.control.padded.scope import Scope
from trtgraft.rewrites.lowering.control.padded.selections import SELECTIONS
from trtgraft.rewrites.lowering.control.padded.sizes import NotPaddableError, Source
from trtgraft.rewrites.lowering.control.padded.tensors import Padded, Places, selected

_TRACED = {*MOVES, *RESHAPES, *POINTWISE, "MatMul"}


def copy_padded(scope: Scope, nodes: Iterable[Node]) -> None:
    for node in nodes:
        try:
            _copy(scope, node)
        except NotPaddableError as problem:
            raise NotPaddableError(
                f"{node.op} {node.name!r} needs fixed shapes: {problem}"
            ) from None


def _copy(scope: Scope, node: Node) -> None:
    nested = list(with_nested([node]))
    reads = [tensor for each in nested for tensor in each.inputs if tensor.name]
    source = scope.source(*reads) | (Source.ITERATION if node.op in RANDOM_OPS else Source.OUTSIDE)
    if not has_subgraphs(node) and follow_entries(scope, node):
        return
    sizes = ancestors(size_operands(nested)) if nested[1:] else size_operands(nested)
    is_sized = Source.ITERATION in scope.source(*sizes) or (
        bool(source) and any(op_of(each) in SIZED_BY_DATA for each in nested)
    )
    if op_of(node) == "If" and Source.ITERATION in source:  # Its branches may differ in shape.
        pairs = zip(*(body.outputs for body in node.subgraphs()), strict=True)
        is_sized |= any(len({scope.b.surgery.fact(t).dims for t in pair}) > 1 for pair in pairs)
    if not is_sized and not any(tensor.name in scope.padded for tensor in reads):
        with scope.algebra.placed(source):
            copy_nodes(scope.b, [node], scope.values)
        for tensor in (tensor for tensor in node.outputs if tensor.name):
            scope.define(tensor, scope.values[tensor.name], source)
        if source:
            _trace_sizes(scope, node)
        return
    if op_of(node) not in _LOWERINGS:
        raise NotPaddableError("it has no form that ignores padding")
    results = _LOWERINGS[op_of(node)](scope, node)
    for tensor, x in zip(
        node.outputs, results if isinstance(results, list) else [results], strict=True
    ):
        scope.define_padded(tensor, x)


def _trace_sizes(scope: Scope, node: Node) -> None:
    """Work out a plain result's sizes where inference gives them new symbols, as for a batch."""
    results = [scope.values[tensor.name] for tensor in node.outputs if tensor.name]
    if op_of(node) in _TRACED and not all(map(scope.knows_sizes, results)):
        with suppress(NotPaddableError):
            traced = _LOWERINGS[op_of(node)](scope, node)
            for y, x in zip(results, traced if isinstance(traced, list) else [traced], strict=True):
                scope.learn_sizes(y, x.sizes)


def _either_branch(scope: Scope, node: Node) -> list[Padded]:
    """Run both branches of an If. Reading a padded tensor cannot fail, even if it is empty."""
    algebra, holds = scope.algebra, scope.b.scalar(scope.value(node.inputs[0]))
    branches = [node.attrs[name] for name in ("then_branch", "else_branch")]
    for branch in branches:
        copy_padded(scope, branch.nodes)

    def either(x: Padded, y: Padded) -> Padded:
        if x.rank != y.rank:
            raise NotPaddableError("its branches differ in rank")
        sizes = [algebra.either(holds, p, q) for p, q in zip(x.sizes, y.sizes, strict=True)]

        def read(places: Places) -> Value:
            return selected(holds, x.read_as(sizes, places), y.read_as(sizes, places))

        return Padded(algebra, sizes, x.dtype, read)

    return list(map(either, *(map(scope.tensor, branch.outputs) for branch in branches)))


_LOWERINGS = {**MOVES, **RESHAPES, **ARITHMETIC, **SELECTIONS, "If": _either_branch}

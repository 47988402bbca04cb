"""A model's If branches and Loop bodies, and what decides whether each one runs."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trtgraft.graph.analysis.flow import MOVERS, SHAPE_OPERANDS, SIZED_BY_DATA, ancestors
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor, op_of
from trtgraft.validate.inputs.roles import constants

_PARTS = {"then_branch": "the then branch", "else_branch": "the else branch", "body": "the body"}
_TESTED = {"If": 1, "Loop": 2}  # How many operands decide whether a subgraph runs.
_SIZES = ("Shape", "Size")
_PLUMBING = MOVERS | {*_SIZES, "Constant", "ConstantOfShape", "Cast", "Concat"}


@dataclass(frozen=True, eq=False)
class Branch:
    """A subgraph that may or may not run, and what its condition is computed from."""

    node: str
    op: str
    attribute: str
    parent: "Branch | None"
    inputs: frozenset[str]  # Those whose values count. It is empty if only shapes do.
    reads_sizes: bool
    constants: tuple[float, ...]
    is_strict: bool  # It may reject values, such as indices, and not only shapes.

    def __str__(self) -> str:
        return f"{_PARTS[self.attribute]} of {self.op} {self.node!r}"


def find_branches(surgery: Surgery, shape_inputs: Collection[str]) -> list[Branch]:
    """Return the branches that need evidence, each after the one that holds it.

    Exporters' guards are left out: they test a size, and only pass on or reshape a tensor.
    """
    given = {tensor.name for tensor in surgery.graph.inputs} - set(shape_inputs)
    feeding: dict[str, list[Tensor]] = {}  # What each input of a loop's body is computed from.
    integers = {t.name for t in surgery.graph.inputs if "int" in str(surgery.fact(t).dtype)}

    def describe(node: Node, attribute: str, parent: Branch | None) -> Branch | None:
        body, values = node.attrs[attribute], _sources(node.inputs[: _TESTED[node.op]], feeding)
        names = {tensor.name for tensor in values}
        if given.isdisjoint(names) and all(op_of(inner) in _PLUMBING for inner in body.nodes):
            return None
        sized = [tensor.inputs[0].inputs[0] for tensor in values if _is_size(tensor)]
        read = {tensor.name for tensor in _sources(list(body.outputs), feeding)}
        return Branch(
            node.name,
            node.op,
            attribute,
            parent,
            inputs=frozenset(given & (names | _sizing(sized, feeding))),
            reads_sizes=bool(sized) or not names.isdisjoint(shape_inputs),
            constants=tuple(constants(surgery, values)),
            is_strict=bool(given & ((integers & read) | _sizing(list(body.outputs), feeding))),
        )

    def search(graph: Graph, parent: Branch | None) -> Iterator[Branch]:
        for node in graph.nodes:
            for attribute in (name for name in _PARTS if node.subgraphs() and name in node.attrs):
                branch = describe(node, attribute, parent) if op_of(node) in _TESTED else None
                yield from filter(None, [branch])
                feeding.update(_carried(node, node.attrs[attribute]))
                yield from search(node.attrs[attribute], branch or parent)

    return list(search(surgery.graph, None))


def _is_size(tensor: Tensor) -> bool:
    return any(op_of(node) in _SIZES for node in tensor.inputs)


def _carried(node: Node, body: Graph) -> dict[str, list[Tensor]]:
    carried = {tensor.name: [*node.inputs, *body.outputs] for tensor in body.inputs}
    if op_of(node) == "Loop":
        carried[body.inputs[0].name] = [*node.inputs[:2], body.outputs[0]]
        for index, tensor in enumerate(body.inputs[1:], 1):
            carried[tensor.name] = [*node.inputs[index : index + 1], body.outputs[index - 1]]
    return carried


def _sources(tensors: list[Tensor], feeding: dict[str, list[Tensor]]) -> list[Tensor]:
    """Return all that these tensors' values are computed from, inside and outside loops."""
    found: dict[str, Tensor] = {}
    while fresh := {t.name: t for t in ancestors(tensors) if t.name not in found}:
        found |= fresh
        tensors = [source for name in fresh for source in feeding.get(name, ())]
    return list(found.values())


def _sizing(tensors: list[Tensor], feeding: dict[str, list[Tensor]]) -> set[str]:
    """Return the tensors whose values decide the shapes of these."""
    upstream: dict[str, Tensor] = {}
    while fresh := {t.name: t for t in _sources(tensors, feeding) if t.name not in upstream}:
        upstream |= fresh
        tensors = [tensor.inputs[0].inputs[0] for tensor in fresh.values() if _is_size(tensor)]
    deciding = [
        operand
        for tensor in upstream.values()
        for node in tensor.inputs
        for index, operand in enumerate(node.inputs)
        if op_of(node) in SIZED_BY_DATA or index in SHAPE_OPERANDS.get(op_of(node), ())
    ]
    return {tensor.name for tensor in _sources(deciding, feeding)}

"""Rules that lower one node at a time, and the pass that applies them all."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from trtgraft.core.arrays import Array
from trtgraft.graph.builder import Builder, CannotLowerError, Replacement
from trtgraft.graph.opsets.versions import unknown_part
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import op_of, with_nested
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.folding import fold

# reference(attributes, *inputs) returns a node's outputs. An input that is left out is None.
Reference = Callable[..., Sequence[Array]]
Attributes = Mapping[str, Any]


def never(b: Builder) -> bool:
    return False


def always(b: Builder) -> bool:
    return True


@dataclass(frozen=True)
class Rule:
    """A rewrite of one node that the parser refuses, or that TensorRT would get wrong.

    `lower` returns the node's new outputs, or (None, "") to let a later rule try. It raises
    CannotLowerError with a reason that the user sees if no other rule succeeds. `mishandled`
    raises the same error when it cannot tell, and the user is then warned if the node stays.

    `reference` computes an operator that ONNX Runtime lacks, in NumPy. The validator judges `lower`
    by it, so it must share no code with `lower`.
    """

    name: str
    ops: Collection[str]  # a foreign operator is written with its domain
    summary: str  # for the table of rules in the docs
    lower: Callable[[Builder], Outcome]
    mishandled: Callable[[Builder], bool] = never  # true if TensorRT would build it wrongly
    caveat: Callable[[Builder], str | None] = lambda b: None  # a warning about a node it lowers
    reference: Reference | None = None


def apply_rules(context: Context, rules: Sequence[Rule]) -> None:
    """Fold constants and apply the rules in one walk, which also visits the nodes they emit."""
    by_op: dict[str, list[Rule]] = {}
    for rule in rules:
        for op in rule.ops:
            by_op.setdefault(op, []).append(rule)
    # A rule never sees its own result, so the pass ends.
    made_by: dict[str, frozenset[tuple[str, str]]] = {}

    def lower(b: Builder) -> Replacement:
        node, op = b.node, op_of(b.node)
        history = made_by.get(node.name, frozenset())
        if refusal := _beyond_onnx(b):
            context.decide(node, "schema", "refused", refusal)
            return None
        folded, why = fold(b)
        if folded is not None:
            if why:
                context.decide(node, "fold", "rewritten", why)
            return folded
        untried = [rule for rule in by_op.get(op, ()) if (rule.name, op) not in history]
        name, (replacement, why) = _first_to_succeed(untried, b, context)
        if replacement is not None:
            made_by.update((new.name, history | {(name, op)}) for new in with_nested(b.nodes))
            context.adopt(node, b.nodes)
            context.decide(node, name, "rewritten", why)
        return replacement

    replace_nodes(context.surgery, lower, revisit=True)


def _beyond_onnx(b: Builder) -> str | None:
    """Return a refusal if the node has a part that onnx does not know, and would ignore."""
    opset = b.surgery.opset
    if (part := unknown_part(b.surgery.proto_of(b.node), opset)) is None:
        return None
    return (
        f"onnx {onnx.__version__} does not know its {part} at opset {opset}, so it would be "
        "ignored; upgrade onnx, or export the model without it"
    )


def _first_to_succeed(rules: Sequence[Rule], b: Builder, context: Context) -> tuple[str, Outcome]:
    context.reconsider(b.node, {rule.name for rule in rules})
    refusal = None
    for rule in rules:
        mishandled = None
        try:
            mishandled = rule.mishandled(b)
            if mishandled or not context.parser_takes(b):
                replacement, why = rule.lower(b)
                if replacement is not None:
                    context.warnings += filter(None, [rule.caveat(b)])
                    return rule.name, (replacement, why)
        except CannotLowerError as reason:
            context.decline(b.node, rule.name, reason, refuses=False)
            if mishandled is None:
                context.doubt(b.node, rule.name, str(reason))
            refusal = refusal or ((rule.name, reason) if mishandled else None)
        b.discard()
    if refusal:  # the parser would take it without a word
        context.decline(b.node, *refusal, refuses=True)
    return "", (None, "")

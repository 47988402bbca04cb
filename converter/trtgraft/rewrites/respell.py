"""Replace nodes in a pass that returns a new program, and record a decision for each."""

from collections.abc import Callable, Collection
from dataclasses import replace

from trtgraft.core.report import Decision
from trtgraft.graph.builder import Builder, Replacement
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.program import Program


def respelled(
    program: Program,
    surgery: Surgery,
    rule: str,
    ops: Collection[str] | None,
    respell: Callable[[Builder], Outcome],
) -> Program | None:
    """Offer each node of `ops` (None: every node) to `respell`. Return None if none changes."""
    decisions = []

    def offer(b: Builder) -> Replacement:
        replacement, why = respell(b)
        if replacement is not None:
            node = program.origins.get(b.node.name, b.node.name)
            decisions.append(Decision(node, op_of(b.node), rule, "rewritten", why))
        return replacement

    if not replace_nodes(surgery, offer, ops=ops):
        return None
    return replace(program, model=surgery.export(), decisions=(*program.decisions, *decisions))

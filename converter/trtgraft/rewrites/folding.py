"""Replace nodes whose small results are known with constants.

    Concat(Shape(static), [1])  ->  [2, 3, 1]

Inference has computed the values already: never for a random node, and never before it knew that
the result would be small.
"""

from trtgraft.graph.builder import Builder
from trtgraft.rewrites.context import Outcome


def fold(b: Builder) -> Outcome:
    facts = [b.surgery.fact(output) for output in b.node.outputs]
    if not all(fact.value is not None and fact.is_plain for fact in facts):
        return None, ""
    if b.node.op == "Identity" and b.is_returned(0):  # a graph's output needs a node
        return None, ""
    why = "" if b.node.op == "Constant" else "folded into a small constant"
    return [b.constant(fact.value) for fact in facts], why

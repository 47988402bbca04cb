"""Replace nodes whose small results are known with constants.

    Concat(Shape(static), [1])  ->  [2, 3, 1]

Shape inference has already computed the values. It evaluates a node only once it knows that the
result is small, and it never evaluates a random node.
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

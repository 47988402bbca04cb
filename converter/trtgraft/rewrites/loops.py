"""Give a counted Loop the condition that the parser needs if the body passes it along.

Loop(n, "", x)  ->  Loop(n, true, x)
"""

from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import op_of, operand
from trtgraft.rewrites.context import Context, Outcome


def complete_loops(context: Context) -> None:
    def complete(b: Builder) -> Outcome:
        node, body = b.node, b.node.attrs["body"]
        condition = body.outputs[0]
        while condition.inputs and op_of(condition.inputs[0]) == "Identity":
            condition = condition.inputs[0].inputs[0]
        if operand(node, 1) is None and condition is body.inputs[1]:
            node.inputs = [node.inputs[0], b.constant(True).tensor, *node.inputs[2:]]
            context.decide(node, "loop", "rewritten", "given a condition that is always true")
        return None, ""

    context.apply("loop", {"Loop"}, complete)

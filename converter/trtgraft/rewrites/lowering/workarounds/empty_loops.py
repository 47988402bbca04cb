"""Let a loop over the rows of a tensor run when there are none, as for a detector's empty image.

    Gather(x, i), in a Loop  ->  Gather(x with a row of zeros if it has no rows, i)

TensorRT checks a body's shapes even if it never runs, and fails on a Gather from nothing.
"""

from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.control.fitting import lengthened


def fill_empty_gathers(context: Context) -> None:
    """Gives a row to a tensor that a loop gathers from, and that may be empty."""
    loops = [node for node in walk(context.surgery.graph) if op_of(node) == "Loop"]
    inside = [node for loop in loops for node in walk(loop.attrs["body"])]
    made_inside = {tensor.name for node in inside for tensor in node.outputs}
    made_inside |= {tensor.name for loop in loops for tensor in loop.attrs["body"].inputs}
    gathers = {
        node.name: node.inputs[0]
        for node in inside
        if op_of(node) == "Gather" and node.inputs[0].name not in made_inside
    }

    def lower(b: Builder) -> Outcome:
        x, axis = b.input(0), b.attribute("axis", 0)
        if b.node.name not in gathers or not x.fact.shape or x.fact.shape[axis]:
            return None, ""
        if (shapes := context.shapes_of(x.tensor)) and all(shape[axis] for shape in shapes):
            return None, ""
        return b.repeat(lengthened(b, x, axis), b.input(1)), "reads zeros if the loop has no rows"

    if gathers:
        context.estimate(gathers.values())
        context.apply("empty-loop", {"Gather"}, lower)

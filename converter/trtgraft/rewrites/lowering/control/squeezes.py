"""Name the axes of a Squeeze that has none, since its rank would depend on its input's sizes.

Squeeze(x[n, 1])  ->  Squeeze(x, [1]), and a guard that fails if n is 1
"""

from trtgraft.graph.builder import Builder, CannotLowerError
from trtgraft.graph.surgery import op_of, operand, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.control.speculation import guarded

RULE = "squeeze-axes"


def name_squeeze_axes(context: Context) -> None:
    """Gives a Squeeze of a dynamic tensor its axes, and guards the others against a size of 1."""
    surgery = context.surgery
    vague = {
        node.name: node.inputs[0]
        for node in walk(surgery.graph)
        if op_of(node) == "Squeeze" and operand(node, 1) is None and "axes" not in node.attrs
        if surgery.fact(node.inputs[0]).static_shape is None
    }
    if not vague:
        return

    def lower(b: Builder) -> Outcome:
        if b.node.name not in vague:
            return None, ""
        x, shapes = b.input(0), context.shapes_of(b.node.inputs[0])
        if x.fact.shape is None:
            context.doubt(b.node, RULE, "its input's rank is unknown; name the axes to squeeze")
            return None, ""
        for axis in reversed(range(b.rank(x))):
            size = b.size(x, axis)
            seen = {shape[axis] == 1 for shape in shapes}
            if len(seen) > 1:
                raise CannotLowerError(
                    f"its rank depends on whether axis {axis} has size 1; name the axes to squeeze"
                )
            if seen == {True} or size.fact.value == 1:
                x = b.squeeze(x, axis)
            elif size.fact.value is None:
                x = guarded(b, x, ~b.Equal(size, 1))
                context.input_limits.append(
                    f"Squeeze {b.node.name!r} names no axes, so the engine fails where axis {axis} "
                    "of its input has size 1. Name the axes to squeeze, and export again."
                )
        return x, "given its axes"

    context.estimate_all()
    context.apply(RULE, {"Squeeze"}, lower, mishandled=True)
    surgery.reinfer()

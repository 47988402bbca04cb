"""Inputs for a rule to infer the graph with."""

from collections.abc import Mapping, Sequence

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.protos import spec_of
from trtgraft.rewrites.context import Context


def examples_of(context: Context) -> Sequence[Mapping[str, Fact]]:
    """The profile's corners or, for an `inspect` that has no ranges, some small sizes."""
    surgery = context.surgery
    shapes = {tensor.name: surgery.fact(tensor).shape for tensor in surgery.graph.inputs}
    some = {n: Fact(None, tuple(d or 2 for d in s)) for n, s in shapes.items() if s is not None}
    return context.settings.examples or [some]


def estimates_of(context: Context) -> list[Facts]:
    model = context.surgery.export()
    return [infer(model, example) for example in examples_of(context)]


def estimate_apart(context: Context) -> Facts:
    """With a size of its own for each dynamic dimension of the inputs that has a name of its own.

    Two that have one range are equal at every corner, and need not be. Where the model does need
    them equal, the shapes that depend on both are unknown.
    """
    model, examples = context.surgery.export(), examples_of(context)
    example = dict(examples[-1])
    extra: dict[object, int] = {}
    for spec in map(spec_of, model.graph.input):
        low, high = (each.get(spec.name, Fact()) for each in (examples[0], examples[-1]))
        if low.static_shape and high.static_shape and high.value is None:
            sizes = list(high.static_shape)
            for axis, least in enumerate(low.static_shape):
                if least != sizes[axis]:
                    name = spec.shape[axis] if spec.shape else None
                    sizes[axis] += extra.setdefault(name or (spec.name, axis), len(extra))
            example[spec.name] = Fact(high.dtype, tuple(sizes))
    return infer(model, example)

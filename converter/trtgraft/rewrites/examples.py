"""Inputs for a rule to infer the graph with."""

from collections.abc import Mapping, Sequence

from trtgraft.graph.facts import Fact
from trtgraft.graph.infer import Facts, infer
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

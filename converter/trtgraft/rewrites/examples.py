"""Example inputs, with which a rule can infer the graph's shapes as numbers."""

from collections.abc import Mapping, Sequence

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.protos import spec_of
from trtgraft.rewrites.context import Context


def examples_of(context: Context) -> Sequence[Mapping[str, Fact]]:
    """Return the profile's corners or, for an `inspect` that has no ranges, some small sizes."""
    surgery = context.surgery
    shapes = {tensor.name: surgery.fact(tensor).shape for tensor in surgery.graph.inputs}
    some = {n: Fact(None, tuple(d or 2 for d in s)) for n, s in shapes.items() if s is not None}
    return context.settings.examples or [some]


def estimates_of(context: Context) -> list[Facts]:
    model = context.surgery.export()
    return [infer(model, example) for example in examples_of(context)]


def estimate_apart(context: Context) -> Facts:
    """Infer the graph with a different size for each differently named dynamic dimension.

    This shows which shapes can differ, whereas the symbols in a `Fact` show which cannot. Where
    the model needs two dimensions to be equal, the shapes that depend on both are unknown.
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

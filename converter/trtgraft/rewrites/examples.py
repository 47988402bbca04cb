"""Example inputs, with which a rule can infer the graph's shapes as numbers."""

from collections.abc import Mapping, Sequence

from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.protos import spec_of
from trtgraft.graph.surgery import op_of
from trtgraft.rewrites.context import Context

_MOST_PROBES = 10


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


def probes_of(context: Context) -> list[Facts]:
    """Infer the graph at shapes off the corners, where a branch that is not taken may not fit.

    Those are odd sizes, each dimension alone at either end, and empty selections.
    """
    model, examples = context.surgery.export(), examples_of(context)
    low, usual, high = examples[0], examples[len(examples) // 2], examples[-1]
    spans: dict[object, tuple[int, int, int]] = {}
    places: dict[str, list[object]] = {}
    for spec in map(spec_of, model.graph.input):
        facts = [each.get(spec.name, Fact()) for each in (low, usual, high)]
        if facts[0].value is None and all(fact.static_shape for fact in facts):
            places[spec.name] = []
            for axis, span in enumerate(zip(*(f.static_shape or () for f in facts), strict=True)):
                name = spec.shape[axis] if spec.shape else None
                # Unnamed dimensions of one range, such as those of a decoder's caches, move as one.
                places[spec.name].append(key := (name, span))
                spans[key] = span
    middle = {key: span[1] for key, span in spans.items()}
    moves = [{key: min(span[c] + 1, span[2]) for key, span in spans.items()} for c in (0, 1)]
    moves += [{**middle, key: span[c]} for c in (0, 2) for key, span in spans.items()]
    distinct = {tuple(move.values()): move for move in moves if move != middle}
    cases = [
        {**usual, **{n: Fact(usual[n].dtype, tuple(map(move.get, k))) for n, k in places.items()}}
        for move in list(distinct.values())[:_MOST_PROBES]
    ]
    if empty := _empty_selections(context):
        cases.append({**usual, **empty})
    return [infer(model, case) for case in cases]


def _empty_selections(context: Context) -> dict[str, Fact]:
    nodes = (n for n in context.surgery.graph.nodes if op_of(n) in SIZED_BY_DATA - {"Unique"})
    facts = {node.outputs[0].name: context.surgery.fact(node.outputs[0]) for node in nodes}
    return {
        name: Fact(fact.dtype, tuple(size or 0 for size in fact.shape))
        for name, fact in facts.items()
        if fact.shape and fact.shape.count(None) == 1
    }

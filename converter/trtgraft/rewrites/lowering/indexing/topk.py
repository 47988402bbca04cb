"""Lower a TopK whose K may exceed the layer's limit of 3840 to a sort.

TopK(x, 4000)  ->  Slice(argsort(x), 0, 4000)
"""

from trtgraft.graph.analysis.value_ranges import upper_limit
from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.axes import move_axis, sizes_of, volume
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.indexing.sorting import argsort
from trtgraft.rewrites.rule import Rule

_LARGEST_K = 3840


def _may_pass_the_limit(b: Builder) -> bool:
    x, k = b.input(0), b.optional(1)
    if k is None:
        return bool(b.attribute("k", 0) > _LARGEST_K)
    axis, surgery = b.attribute("axis", -1), b.surgery
    at_corners = [facts.get(k.tensor.name) for facts in surgery.estimates]
    values = [int(f.value.max()) for f in at_corners if f is not None and f.value is not None]
    limits = [upper_limit(surgery, k.tensor), x.fact.shape[axis] if x.fact.shape else None]
    limits += [max(values)] if values and len(values) == len(at_corners) else []
    return all(limit is None or limit > _LARGEST_K for limit in limits)


def _top_k(b: Builder) -> Outcome:
    x, k = b.input(0), b.optional(1) or b.attribute("k")
    rank = b.rank(x)
    axis = b.attribute("axis", -1) % rank
    moved = move_axis(b, x, axis, rank - 1)
    *outer, length = sizes = sizes_of(b, moved)
    rows = b.reshape(moved, [volume(b, outer), length])
    order = b.reshape(argsort(b, rows, descending=bool(b.attribute("largest", 1))), sizes)
    indices = move_axis(b, b.slice(order, rank - 1, 0, k), rank - 1, axis, rank)
    return [b.GatherElements(x, indices, axis=axis), indices], "a sorting network"


_SUMMARY = "A stable sort, in n log^2 n time, where K may exceed the layer's limit of 3840."
RULES = (Rule("top-k", {"TopK"}, _SUMMARY, _top_k, _may_pass_the_limit),)

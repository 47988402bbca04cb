"""Spread a decode step's attention over the GPU, by cutting the cache into pieces.

    Attention  ->  Concat(Sum(Softmax(q[0] @ k') @ v, by pieces), (Softmax(q @ k') @ v)[1:])

TensorRT's fused kernel walks a head's whole cache in one block of threads, which leaves most of the
GPU idle. In the profile for one token the second part is empty, and the builder drops it.
Elsewhere it fuses that part, which unlike the operator can accumulate in FP32.
"""

from trtgraft.core.shapes import Shape
from trtgraft.graph.builder import END, Builder, Value
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Surgery, past, producer
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.layers.attention import spelled_out
from trtgraft.rewrites.optimise.spelled_attention import AS_IT_IS, SWAP_LAST, ShapesOf, untransposed
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_PIECES = 4  # The builder adds up this many inside the next kernel, and more in one of their own.
_LEAST_POSITIONS = 512  # The fused kernel has read a shorter cache before ours have all started.
# The builder copies a buffer before a product reads it. With more heads in a batch, that costs more
# than it gains.
_MOST_HEADS = 32
_LEAST_ROWS = 2  # For one row, the builder picks a far slower kernel.


def split_cache_attention(program: Program, settings: Settings) -> Program | None:
    """Computes a decode step's attention on pieces of a long --kv-cache, side by side."""
    if (settings.recipe.kv_cache or 0) < _LEAST_POSITIONS:
        return None
    if not any(node.op_type == "Attention" for node in all_nodes(program.model.graph)):
        return None

    def change(surgery: Surgery) -> Program | None:
        context = Context(surgery, settings)
        context.estimate_all()

        def split(b: Builder) -> Outcome:
            queries, keys, values = map(context.shapes_of, b.node.inputs[:3])
            if not (
                _is_plain_and_cached(b, context.shapes_of) and queries and keys and keys == values
            ):
                return None, ""
            if max(shape[0] * shape[1] for shape in keys) > _MOST_HEADS:
                return None, ""
            first = _for_first_token(b, queries[0][1], keys[0])
            rest = b.slice(spelled_out(b)[0], 2, 1, END)
            return b.Concat(first, rest, axis=2), "the first token reads the cache in pieces"

        return respelled(program, surgery, "kv-cache", {"Attention"}, split)

    return edit(program.model, program.source.folder, change)


def _is_plain_and_cached(b: Builder, shapes_of: ShapesOf) -> bool:
    """Plain is the form that `fuse_attention` writes: no scale, and at most an additive mask."""
    bias, node = b.optional(3), b.node
    is_additive = bias is None or (bias.dtype == b.input(0).dtype and len(bias.fact.dims) == 4)
    is_plain = node.attrs == {"scale": 1} and len(node.inputs) <= 4 and len(node.outputs) == 1
    sources = (untransposed(x, AS_IT_IS, shapes_of) for x in node.inputs[1:3])
    is_cached = all(p == AS_IT_IS and producer(past(x, "Cast"), "ScatterND") for x, p in sources)
    return is_additive and is_plain and is_cached


def _for_first_token(b: Builder, heads: int, cache: Shape) -> Value:
    _, shared, positions, width = cache
    group = heads // shared
    pieces = max(count for count in range(1, _PIECES + 1) if positions % count == 0)
    cut, rows = [pieces, positions // pieces], max(group, _LEAST_ROWS)
    queries = b.reshape(b.slice(b.input(0), 2, 0, 1), [-1, shared, group, width])
    queries = b.Expand(queries, [rows, 1]) if rows > group else queries
    # With the keys on the left, they need not be transposed.
    scores = b.Transpose(b.MatMul(b.input(1), b.Transpose(queries, perm=SWAP_LAST)), perm=SWAP_LAST)
    scores = b.reshape(scores, [-1, heads, rows // group, positions])
    if bias := b.optional(3):
        scores += b.slice(bias, 2, 0, 1)
    weights = b.reshape(b.Softmax(scores, axis=3), [-1, shared, rows, *cut])
    values = b.reshape(b.input(2), [-1, shared, *cut, width])
    parts = b.MatMul(b.Transpose(weights, perm=(0, 1, 3, 2, 4)), values)
    total = b.reshape(b.reduce("ReduceSum", parts, [2]), [-1, heads, rows // group, width])
    return b.slice(total, 2, 0, 1) if rows > group else total

"""ONNX Runtime's rotary embedding, whose operands are not in the standard operator's order.

RotaryEmbedding(x, positions, cos, sin)  ->  (x1 * cos - x2 * sin, x2 * cos + x1 * sin)
"""

import numpy as np

from trtgraft.graph.builder import END, Builder, CannotLowerError, Value
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.fused.attention import joined_heads, split_heads
from trtgraft.rewrites.rule import Rule, always


def rotated(b: Builder, x: Value, positions: Value, tables: list[Value], paired: bool) -> Value:
    """Rotate [batch, heads, length, size]. Features beyond twice the tables' width are kept."""
    half = b.size(tables[0], 1)
    cos, sin = (b.unsqueeze(b.Gather(table, positions), -3) for table in tables)
    if paired:
        one, other = (b.Slice(x, [first], half * 2, [3], [2]) for first in (0, 1))
    else:
        one, other = b.slice(x, 3, 0, half), b.slice(x, 3, half, half * 2)
    parts = [one * cos - other * sin, other * cos + one * sin]
    if paired:
        pairs = b.Concat(*(b.unsqueeze(part, 4) for part in parts), axis=4)
        parts = [b.reshape(pairs, [b.shape(x, range(3)), half * 2])]
    left = (b.size(x, 3) - half * 2).fact.value
    parts += [] if left is not None and not left.item() else [b.slice(x, 3, half * 2, END)]
    return b.Concat(*parts, axis=3)


def _lower(b: Builder) -> Outcome:
    if b.attribute("is_packed_batching"):
        raise CannotLowerError("its batch is packed; export the model with a padded batch")
    x, positions, tables = b.input(0), b.input(1).to(np.int64), [b.input(2), b.input(3)]
    if turning := b.attribute("rotary_embedding_dim"):
        tables = [b.slice(table, 1, 0, turning // 2) for table in tables]
    if flat := b.rank(x) == 3:
        x = split_heads(b, x, b.attribute("num_heads") or b.size(x, 2) / (b.size(tables[0], 1) * 2))
    if b.rank(positions) < 2:
        positions = b.arange(b.size(x, 2)) + positions
    y = rotated(b, x, positions, tables, bool(b.attribute("interleaved")))
    return joined_heads(b, y) if flat else y, "taken apart into standard operators"


RULES = (
    Rule(
        "fused-rotary",
        {"com.microsoft.RotaryEmbedding"},
        "Gathers the angles, and turns each pair.",
        _lower,
        always,
    ),
)

"""Greedy suppression, as a Loop that settles a block of each row's best boxes at a time.

A round takes the best boxes that are still in play by TopK, so nothing is sorted. Among them, a box
is sure to be kept if no better one that may be kept overlaps it. The block is settled up to its
first box that is still in doubt, and the kept boxes then drop what they overlap in the whole row.
"""

from collections.abc import Callable, Sequence

import numpy as np

from trtgraft.graph.builder import Builder, Operand, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.formulas.control_flow import repeat_until_done
from trtgraft.rewrites.lowering.indexing.scatters import filled
from trtgraft.rewrites.lowering.indexing.sorting import comes_before

OUT_OF_PLAY = -np.inf
_PAIRS_PER_ROUND = 2**26  # They take about as long as the rest of a round.
_BLOCKS = (8, 16, 32, 64, 128, 256, 512)
_LINKS = 4  # In a chain of boxes that each overlap the next, a round keeps this many.
_LAST = np.iinfo(np.int32).max
_ASSUMED_ROWS, _ASSUMED_LENGTH = 2**6, 2**16

# It tells which boxes overlap too much, given two lists of their traits that broadcast to pairs.
Overlaps = Callable[[Sequence[Value], Sequence[Value]], Value]


def block_for(rows: int | None, length: int | None) -> int:
    """Choose how many boxes of each row a round takes, from the greatest sizes that are known."""
    rows, length = rows or _ASSUMED_ROWS, length or _ASSUMED_LENGTH
    fitting = (n for n in _BLOCKS if n * rows * length <= _PAIRS_PER_ROUND and n < 2 * length)
    return max(fitting, default=_BLOCKS[0])


def suppress(
    b: Builder,
    boxes: Sequence[Value],
    scores: Value,
    overlaps: Overlaps,
    most: Operand,
    width: Value | int,
    block: int,
    is_late: Value | None = None,
) -> Value:
    """Return the int32 positions of each row's kept boxes, best first, and then -1 up to `width`.

    `boxes` holds whatever `overlaps` needs to know of them. A row keeps at most `most`, which must
    not pass `width`. Equal scores go by position, but those that `is_late` marks go last.
    """
    rows, length = sizes_of(b, scores)

    def padded(x: Value, value: float = 0) -> Value:
        """Append boxes that are out of play, so that any row fills a block."""
        return b.Concat(x, filled(b, [rows, block], value, x.dtype), axis=1)

    def pairs(some: Sequence[Value], others: Sequence[Value]) -> Value:
        return overlaps([b.unsqueeze(x, 2) for x in some], [b.unsqueeze(x, 1) for x in others])

    boxes, ties = list(map(padded, boxes)), b.arange(length + block).to(np.int32)
    late = is_late.to(np.int32) if is_late else filled(b, [rows, length], 0, np.int32)
    ties = padded(late * length.to(np.int32)) + ties
    spare = (b.arange(block) + width).to(np.int32)  # A box that is not kept is written there.

    def settle(scores: Value, chosen: Value) -> list[Value]:
        picks = _best_block(b, scores, ties, block)
        score, tie, *picked = (b.GatherElements(x, picks, axis=1) for x in (scores, ties, *boxes))
        better = comes_before(True, *(b.unsqueeze(x, a) for a in (2, 1) for x in (score, tie)))
        sure, is_settled = _verdicts(b, better, pairs(picked, picked), score > OUT_OF_PLAY)
        # The count is not a state, since TensorRT-RTX 1.6 then ends a row too early.
        count = _total(b, (chosen > -1) & (b.arange(b.size(chosen, 1)) < width))
        rank = count + _how_many(b, better, sure)
        kept = sure & is_settled & (rank < most)
        chosen = b.ScatterElements(chosen, b.Where(kept, rank, spare), picks.to(np.int32), axis=1)
        scores = b.ScatterElements(scores, picks, b.Where(is_settled, OUT_OF_PLAY, score), axis=1)
        beaten = _any(b, pairs(picked, boxes) & b.unsqueeze(_in_memory(b, kept), 2), [1])
        scores = b.Where(~beaten & (count + _total(b, kept) < most), scores, OUT_OF_PLAY)
        return [_any(b, scores > OUT_OF_PLAY, [0, 1]), scores, chosen]

    states = [padded(scores, OUT_OF_PLAY), filled(b, [rows, width + block], -1, np.int32)]
    return b.slice(repeat_until_done(b, length + 1, states, settle)[1], 1, 0, width)


def _best_block(b: Builder, scores: Value, ties: Value, block: int) -> Value:
    """TopK may take any of several equal scores, so a second one chooses among those."""
    least = b.slice(b.emit_all("TopK", 2, scores, [block], axis=1)[0], 1, block - 1, block)
    order = b.Where(scores > least, -1, b.Where(scores < least, _LAST, ties))
    return b.emit_all("TopK", 2, order, [block], axis=1, largest=0)[1]


def _verdicts(b: Builder, better: Value, overlap: Value, in_play: Value) -> tuple[Value, Value]:
    """Return which boxes of a block are sure to be kept, and which precede the first in doubt."""
    beats, sure, possible = better & overlap, in_play, in_play
    for _ in range(_LINKS):
        sure = in_play & (_how_many(b, beats, possible) < 1)
        possible = in_play & (_how_many(b, beats, sure) < 1)
    in_doubt = possible & ~sure
    return sure, ~in_doubt & (_how_many(b, better, in_doubt) < 1)


def _in_memory(b: Builder, mask: Value) -> Value:
    """Nothing is fused across a scatter. Fused, the kernel for all pairs takes twice as long."""
    flags, first = mask.to(np.int32), filled(b, [b.size(mask, 0), 1], 0, np.int32)
    return b.ScatterElements(flags, first, b.slice(flags, 1, 0, 1), axis=1) > 0


def _how_many(b: Builder, relation: Value, among: Value) -> Value:
    """For each box j of a block, count the boxes i among these for which relation[i, j] holds."""
    return b.reduce("ReduceSum", (relation & b.unsqueeze(among, 2)).to(np.int32), [1])


def _total(b: Builder, mask: Value) -> Value:
    return b.reduce("ReduceSum", mask.to(np.int32), [1], keep=True)


def _any(b: Builder, x: Value, axes: list[int]) -> Value:
    return b.reduce("ReduceMax", x.to(np.int32), axes) > 0

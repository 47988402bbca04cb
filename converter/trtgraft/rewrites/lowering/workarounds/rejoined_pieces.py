"""Keep the builder from dropping a Concat that puts a tensor's pieces back together.

    Concat(Split(x))  ->  Concat(Max(first, first), the rest)

The builder sees that the result is `x`, and then no kernel writes it. If it is an output, or is
read after a size from data, it holds whatever was in memory. torchvision's detectors end in this
form, when they scale their boxes by 1.
"""

import numpy as np

from trtgraft.core.target import DROPS_REJOINED_PIECES
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, operand, past, producer
from trtgraft.rewrites.context import Context, Outcome

# The builder sees through these, and through a product with 1.
_TRANSPARENT = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


def copy_rejoined_pieces(context: Context) -> None:
    """Makes a Concat of one tensor's pieces a real copy, or the builder leaves it unwritten."""

    def lower(b: Builder) -> Outcome:
        pieces = [_piece_behind(b.surgery, tensor) for tensor in b.node.inputs]
        if len(pieces) < 2 or not _may_be_whole(b.surgery, pieces):
            return None, ""
        first = b.input(0)
        copy = first.to(np.int32) > 0 if first.dtype == np.bool_ else b.Max(first, first)
        return b.repeat(copy, *b.inputs()[1:]), "a real copy, which the builder would drop"

    if context.settings.target.has_fault(DROPS_REJOINED_PIECES):
        context.apply("rejoined-pieces", {"Concat"}, lower)


def _piece_behind(surgery: Surgery, tensor: Tensor) -> Tensor:
    while product := producer(tensor := past(tensor, *_TRANSPARENT), "Mul"):
        large = [x for x in product.inputs if {*(surgery.fact(x).shape or ())} - {1}]
        if len(large) != 1:
            break
        tensor = large[0]
    return tensor


def _may_be_whole(surgery: Surgery, pieces: list[Tensor]) -> bool:
    cuts = [cut for piece in pieces if (cut := producer(piece, "Split", "Slice"))]
    if len(cuts) < len(pieces) or any(cut.inputs[0] is not cuts[0].inputs[0] for cut in cuts):
        return False
    if op_of(cuts[0]) == "Split":
        return [piece.name for piece in pieces] == [piece.name for piece in cuts[0].outputs]
    return _may_be(surgery, cuts[0], 1, 0) and all(_may_be(surgery, cut, 4, 1) for cut in cuts)


def _may_be(surgery: Surgery, cut: Node, index: int, number: int) -> bool:
    """Could this operand of a Slice, its starts or its steps, be all `number`?"""
    values = None if (tensor := operand(cut, index)) is None else surgery.fact(tensor).value
    return values is None or bool((values == number).all())

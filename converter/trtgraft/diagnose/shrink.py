"""Shrink a model that does not build, by delta debugging: drop runs of nodes, shorter each time."""

import re
from collections.abc import Callable, Collection

import onnx

from trtgraft.core.errors import Error
from trtgraft.core.progress import announce
from trtgraft.diagnose.pieces import Pieces
from trtgraft.graph.io.tidy import tensor_names
from trtgraft.graph.parts.stages import Piece
from trtgraft.graph.protos import all_nodes

_WORD = re.compile(r"[A-Za-z_]{3,}")
_FUSED_REGION = re.compile(r"\{ForeignNode\[.*?(\]\}|$)")


def shrink(
    pieces: Pieces, failure: str, build: Callable[[Piece], None], has_budget: Callable[[], bool]
) -> tuple[list[int], bool]:
    """Return the nodes left, and whether it is known that none of them can go."""
    own_words = _words_of(pieces.wiring.model)
    wanted = signature(failure, own_words)
    tried: set[tuple[int, ...]] = set()

    def fails(nodes: list[int]) -> bool:
        if tuple(nodes) in tried or not (piece := pieces.of(nodes)):
            return False
        tried.add(tuple(nodes))
        announce("shrinking the model", f"trying {len(nodes)} of {len(kept)} nodes")
        try:
            build(piece)
        except Error as problem:
            return signature(problem.cause, own_words) == wanted
        return False

    kept = list(range(len(pieces.wiring.nodes)))
    size = len(kept)
    while len(kept) > 1:
        size, before = max(min(size + 1, len(kept)) // 2, 1), len(kept)
        end = len(kept)
        while end > 0:  # from the back, where dropping nodes needs no new inputs
            if not has_budget():
                return kept, False
            start = max(end - size, 0)
            if fails(rest := kept[:start] + kept[end:]):
                kept = rest
            end = start
        if size == 1 and len(kept) == before:
            break
    return kept, True


def signature(message: str, own_words: Collection[str] = ()) -> frozenset[str]:
    """Return the words of an error, less the numbers and names that change as a model shrinks."""
    return frozenset(_WORD.findall(_FUSED_REGION.sub("", message))).difference(own_words)


def _words_of(model: onnx.ModelProto) -> set[str]:
    names = [*tensor_names(model.graph), *(node.name for node in all_nodes(model.graph))]
    return set(_WORD.findall(" ".join(names)))

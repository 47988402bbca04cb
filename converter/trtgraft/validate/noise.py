"""Give a graph's random nodes the numbers that the engine will draw."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from trtgraft.graph.builder import Builder, Replacement, Value, replace_nodes
from trtgraft.graph.edit import edit
from trtgraft.graph.protos import RANDOM_OPS, all_nodes
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.distributions import SeededNoise, draw, draws
from trtgraft.rewrites.squares import Squares
from trtgraft.rewrites.streams import streams_of


class _PlainSquares(Squares):
    """With real shifts, as published, which puts the engine's arithmetic stand-in to the test."""

    def high_word(self, x: Value) -> Value:
        return self.b.BitShift(x.to(np.uint64), 32, direction="RIGHT").to(np.int64)


def with_known_noise(
    model: onnx.ModelProto, folder: Path, streams: Mapping[str, int] | None = None
) -> onnx.ModelProto:
    """`streams` is for a rewritten graph, whose random nodes are no longer in their places."""
    if not any(node.op_type in RANDOM_OPS for node in all_nodes(model.graph)):
        return model

    def substitute(surgery: Surgery) -> onnx.ModelProto:
        stream = streams or streams_of(surgery)

        def replace(b: Builder) -> Replacement:
            if not draws(b.node, surgery):
                return None
            return draw(b, SeededNoise(_PlainSquares(b, stream[b.node.name])))

        replace_nodes(surgery, replace)
        return surgery.export()

    return edit(model, folder, substitute)

"""Give each random node its own stream of noise. This is part of the stable noise format."""

import hashlib
import struct

from trtgraft.graph.protos import RANDOM_OPS
from trtgraft.graph.surgery import Surgery, op_of, walk


def streams_of(surgery: Surgery) -> dict[str, int]:
    """Map each random node's name to a 64-bit hash of its `seed` and its place in the graph."""
    nodes = (node for node in walk(surgery.graph) if op_of(node) in RANDOM_OPS)
    return {node.name: _mix(place, node.attrs.get("seed", 0)) for place, node in enumerate(nodes)}


def _mix(place: int, seed: float) -> int:
    digest = hashlib.sha256(struct.pack("<qd", place, seed)).digest()
    return int.from_bytes(digest[:8], "little", signed=True)

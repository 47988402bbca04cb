"""Give each random node a stream of its own. Part of the stable noise format."""

import hashlib
import struct

from trtgraft.graph.protos import RANDOM_OPS
from trtgraft.graph.surgery import Surgery, op_of, walk


def streams_of(surgery: Surgery) -> dict[str, int]:
    """By node name, a 64-bit mix of the node's `seed` and its place among the random nodes."""
    nodes = (node for node in walk(surgery.graph) if op_of(node) in RANDOM_OPS)
    return {node.name: _mix(place, node.attrs.get("seed", 0)) for place, node in enumerate(nodes)}


def _mix(place: int, seed: float) -> int:
    digest = hashlib.sha256(struct.pack("<qd", place, seed)).digest()
    return int.from_bytes(digest[:8], "little", signed=True)

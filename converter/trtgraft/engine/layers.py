"""Read an engine's layers from the builder's log, which lists them even with no GPU."""

import re

from trtgraft.core.speed import Layer

_LAYER = re.compile(r"^Name: (.*?), LayerType: (\w+)(.*)$", re.MULTILINE)
_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\[]|$)")
_NOT_KERNELS = ("signal", "wait", "NoOp", "Constant")


def layers_in(listing: str) -> list[Layer]:
    """The nodes are named as the parser saw them."""
    return [
        Layer(name, kind, tuple(dict.fromkeys(_NODE.findall(rest))))
        for name, kind, rest in _LAYER.findall(listing)
        if kind not in _NOT_KERNELS
    ]

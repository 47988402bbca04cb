"""The layers that INT8 and FP8 apply to, and why TensorRT cannot quantise some of them."""

from dataclasses import dataclass

import numpy as np

from trtgraft.core.target import NO_INT8_CONVOLUTIONS, UNSCALED_FP8_CONVOLUTIONS, Target
from trtgraft.graph.formulas.constants import is_constant
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, past, walk
from trtgraft.rewrites.lowering.numeric.quantised.linear import FP8_CHANNELS, POOLS

_LAYERS = ("MatMul", "Gemm", "Conv", "ConvTranspose")


@dataclass(frozen=True)
class Layer:
    """A product of a computed tensor, its first input, with stored weights, its second."""

    node: Node
    shape: tuple[int, ...]  # of the weights
    is_half: bool
    is_nested: bool

    @property
    def output_axis(self) -> int:
        """The axis of the weights along which the output's channels lie."""
        return 0 if op_of(self.node) == "Conv" or self.node.attrs.get("transB") else 1

    def obstacle(self, precision: str, target: Target) -> str | None:
        """Say why this layer cannot be quantised, or return None."""
        op = op_of(self.node)
        if not self.is_half:
            return "it does not compute in FP16"
        if self.is_nested:
            return "it is inside a loop or a branch"
        if op == "ConvTranspose" or (op != "Conv" and len(self.shape) != 2):
            return "only a convolution or a product with one matrix is quantised"
        if precision == "int8":
            fails = op == "Conv" and target.has_fault(NO_INT8_CONVOLUTIONS)
            return f"{target} cannot build INT8 convolutions" if fails else None
        if any(size % FP8_CHANNELS for size in self.shape[:2]):
            return f"FP8 needs a multiple of {FP8_CHANNELS} channels, in and out"
        if op == "Conv" and (len(self.shape) != 4 or self.node.attrs.get("group", 1) > 1):
            return "FP8 needs a convolution of two dimensions and one group"
        if op == "Conv" and any(op_of(reader) in POOLS for reader in self.node.outputs[0].outputs):
            return "TensorRT gets an FP8 convolution wrong if a pool reads it"
        return None

    def takes_only_weights(self, target: Target) -> bool:
        """Must it compute in FP16, though its weights may be stored as codes?"""
        return op_of(self.node) == "Conv" and target.has_fault(UNSCALED_FP8_CONVOLUTIONS)


def is_stored(tensor: Tensor) -> bool:
    """Is this tensor a constant, perhaps transposed?"""
    return is_constant(past(tensor, "Transpose"))


def layers_of(surgery: Surgery) -> list[Layer]:
    outermost, layers = {node.name for node in surgery.graph.nodes}, []
    for node in (node for node in walk(surgery.graph) if op_of(node) in _LAYERS):
        x, weights = node.inputs[:2]
        fact = surgery.fact(weights)
        if is_stored(weights) and not is_stored(x) and (shape := fact.static_shape):
            layers.append(Layer(node, shape, fact.dtype == np.float16, node.name not in outermost))
    return layers

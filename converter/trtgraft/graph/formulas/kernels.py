"""A convolution's weights, with the scales and shifts of each channel that follow it folded in."""

from dataclasses import dataclass

import numpy as np

from trtgraft.core.arrays import Array, is_float
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of, operand, past_identities, producer


@dataclass(frozen=True)
class Convolution:
    """The `node`, with another kernel and bias."""

    node: Node
    kernel: Array
    bias: Array

    def then(self, scale: Array | float, shift: Array | float) -> "Convolution | None":
        """Return None if the weights' type is too narrow for the result, as FP16 may be."""
        scale = np.asarray(scale, np.float64)
        exact = self.kernel.reshape(len(self.kernel), -1) * scale.reshape(-1, 1)
        with np.errstate(all="ignore"):
            kernel = exact.astype(self.kernel.dtype)
            bias = (self.bias * scale + shift).astype(self.bias.dtype)
            allowed = float(np.spacing(kernel.dtype.type(1))) * np.abs(exact).max(1)
            fits = (np.abs(kernel - exact).max(1) <= allowed).all() and np.isfinite(bias).all()
        return Convolution(self.node, kernel.reshape(self.kernel.shape), bias) if fits else None


def kernel_and_bias(surgery: Surgery, conv: Node) -> tuple[Array, Array | None] | None:
    """Return a convolution's kernel and its bias, if both are known floats."""
    given = [tensor for index in (1, 2) if (tensor := operand(conv, index)) is not None]
    known = [x for t in given if (x := surgery.values_of(past_identities(t))) is not None]
    if len(known) < len(given) or not is_float(known[0].dtype) or not known[0].size:
        return None
    return known[0], known[1] if known[1:] else None


def as_convolution(surgery: Surgery, tensor: Tensor) -> Convolution | None:
    """Return the one Conv that gives this tensor, if nothing else reads the steps to it."""
    node = producer(tensor, "Conv", "Mul", "Add", "BatchNormalization")
    if node is None or len(node.outputs) > 1:
        return None
    if (result := node.outputs[0]) is not tensor and len(result.outputs) > 1:  # past an Identity
        return None
    if op_of(node) == "Conv":
        if not (known := kernel_and_bias(surgery, node)):
            return None
        kernel, bias = known
        return Convolution(
            node, kernel, np.zeros(len(kernel), kernel.dtype) if bias is None else bias
        )
    values = [surgery.values_of(past_identities(each)) for each in node.inputs]
    computed = [each for each, known in zip(node.inputs, values, strict=True) if known is None]
    if len(computed) != 1 or len(computed[0].outputs) > 1:
        return None
    if not (before := as_convolution(surgery, computed[0])):
        return None
    constants = [known for known in values if known is not None]
    if op_of(node) == "BatchNormalization":
        if values[0] is not None or any(each.shape != before.bias.shape for each in constants):
            return None
        gain, shift, mean, variance = (each.astype(np.float64) for each in constants)
        scale = gain / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return before.then(scale, shift - mean * scale)
    if (amounts := _by_channel(constants[0], before.kernel)) is None:
        return None
    return before.then(amounts, 0) if op_of(node) == "Mul" else before.then(1, amounts)


def _by_channel(values: Array, kernel: Array) -> Array | None:
    if values.ndim > kernel.ndim:
        return None
    sizes = (1,) * (kernel.ndim - values.ndim) + values.shape
    return values.ravel() if sizes[1] == values.size in (1, len(kernel)) else None

"""Normalisations that several vendors' operators are made of."""

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import product


def group_norm(b: Builder, x: Value, groups: int, epsilon: float) -> Value:
    """Standardise each group of channels, in the form that PyTorch exports and TensorRT fuses."""
    grouped = b.reshape(x, [b.size(x, 0), groups, product(b, x, range(1, b.rank(x))) / groups])
    ones, zeros = (b.constant([value] * groups, x.dtype) for value in (1, 0))
    return b.reshape(b.InstanceNormalization(grouped, ones, zeros, epsilon=epsilon), [b.shape(x)])

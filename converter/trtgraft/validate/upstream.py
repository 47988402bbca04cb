"""What an output is computed from, which decides how close it must be."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.precision import QUANTISED
from trtgraft.graph.analysis.flow import MOVERS, ancestors
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.rewrites.precision.own_types import is_quantising
from trtgraft.validate.compare import DEFAULT_RTOL

MATRIX_OPS = ("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose")
MAY_USE_TF32 = {*MATRIX_OPS, "Attention", "DeformConv", "DFT", "GRU", "LSTM", "RNN", "STFT"}
# The tf32 limit where none of those feeds an output. TensorRT may still make a product itself.
_TF32_UNUSED_RTOL = 1e-3


@dataclass(frozen=True)
class Upstream:
    """The kinds of operator and the types that feed one output."""

    noise: bool
    matrix_products: bool
    quantised: bool
    computed_types: frozenset[str]
    approximates: bool = False  # The model is quantised here, and its reference is not.

    def precision_under(self, precision: str) -> str:
        """Return the limit that applies. Only what a product feeds can have been quantised."""
        if self.approximates:
            return QUANTISED
        return "float16" if precision == QUANTISED and not self.matrix_products else precision

    def rtol(self, precision: str) -> float:
        precision = self.precision_under(precision)
        unused = precision == "tf32" and not self.matrix_products
        halves = (DEFAULT_RTOL[dtype] for dtype in self.computed_types & DEFAULT_RTOL.keys())
        return max([_TF32_UNUSED_RTOL if unused else DEFAULT_RTOL[precision], *halves])

    def arithmetic(self, precision: str) -> str:
        """Return the coarsest precision in which any part of the output is computed."""
        used = (self.precision_under(precision), *(self.computed_types & DEFAULT_RTOL.keys()))
        return max(used, key=DEFAULT_RTOL.__getitem__)


def upstream_of(surgeries: Sequence[Surgery], output: str) -> Upstream:
    """Describe what feeds the output of this name in any of the models, the reference first."""
    tensors = [
        (tensor, surgery.fact(tensor).dtype)
        for surgery in surgeries
        for tensor in ancestors(t for t in surgery.graph.outputs if t.name == output)
    ]
    producers = [(node, dtype) for tensor, dtype in tensors for node in tensor.inputs]
    is_quantised = [_is_quantised(surgery, output) for surgery in surgeries]
    return Upstream(
        approximates=is_quantised[-1] and not is_quantised[0],
        noise=any(tensor.name == RNG_INPUT for tensor, _ in tensors),
        matrix_products=any(n.op in MAY_USE_TF32 or op_of(n) != n.op for n, _ in producers),
        quantised=any(
            "Quantize" in n.op or n.op.startswith("QLinear")
            for n, _ in producers
            if n.op != "DequantizeLinear"
        ),
        # A half tensor that is only stored or moved has no rounding of its own.
        computed_types=frozenset(
            str(dtype)
            for node, dtype in producers
            if op_of(node) not in MOVERS and op_of(node) != "Constant"
        ),
    )


def _is_quantised(surgery: Surgery, output: str) -> bool:
    tensors = ancestors(t for t in surgery.graph.outputs if t.name == output)
    return any(is_quantising(node.op) for tensor in tensors for node in tensor.inputs)

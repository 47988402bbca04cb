"""Forms of a product with weights for which TensorRT has better kernels.

flatten_rows  f(x[a, b, c, k] @ w)  ->  Reshape(f(Reshape(x, [a * b * c, k]) @ w))
align_widths  x @ w                 ->  (x @ [w, zeros])[..., :width]
"""

from trtgraft.graph.analysis.flow import POINTWISE
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.products import weight_shape, with_more_columns
from trtgraft.graph.surgery import Tensor, past_identities
from trtgraft.rewrites.context import Context, Outcome

_LEAST_RANK = 4  # With fewer axes, the builder fuses the steps after a product by itself.
_LITERAL_ZERO_OPSET = 14  # Before it, Reshape reads a size of 0 as the input's own.
_ALIGNED = 8  # The fast kernels move 16 bytes at a time.
_LEAST_WIDTH = 256  # A narrower product gains less than the slice costs.


def flatten_rows(context: Context) -> None:
    """Runs a product on a matrix of rows, so that its bias and activation join its kernel."""
    flat: dict[str, tuple[Tensor, Tensor]] = {}  # By tensor: its rows, and the chain's first input.

    def lower(b: Builder) -> Outcome:
        shape = b.surgery.fact(b.node.outputs[0]).shape or ()
        if b.enclosing or len(shape) < _LEAST_RANK or not isinstance(shape[-1], int):
            return None, ""
        if b.surgery.opset < _LITERAL_ZERO_OPSET and _may_be_empty(context, b.node.outputs[0]):
            return None, ""
        operands = [flat.get(tensor.name) for tensor in b.node.inputs]
        if (size := weight_shape(b.surgery, b.node)) and all(size):
            x, first = operands[0] or (
                b.reshape(b.input(0), [-1, size[0]]).tensor,
                b.node.inputs[0],
            )
            rows = b.repeat(b.value(x), b.input(1))
        elif b.node.op != "MatMul" and len({id(each[1]) for each in operands if each}) == 1:
            first = next(each[1] for each in operands if each)
            values = [
                b.value(each[0]) if each else _for_every_row(b, tensor)
                for each, tensor in zip(operands, b.node.inputs, strict=True)
            ]
            if not all(values) or len(shape) != b.rank(b.value(first)):
                b.discard()
                return None, ""
            rows = b.repeat(*values)
        else:
            return None, ""
        flat[b.node.outputs[0].name] = rows.tensor, first
        leading = b.shape(b.value(first), range(len(shape) - 1))
        return b.reshape(rows, [leading, shape[-1]]), "computed on a matrix of rows"

    if context.surgery.opset < _LITERAL_ZERO_OPSET:
        context.estimate_all()
    context.apply("speed", {"MatMul", *POINTWISE}, lower)


def _may_be_empty(context: Context, tensor: Tensor) -> bool:
    return not (shapes := context.shapes_of(tensor)) or any(0 in shape for shape in shapes)


def _for_every_row(b: Builder, tensor: Tensor) -> Value | None:
    """Return a constant that varies only along the last axis, without its other axes."""
    values = b.surgery.values_of(past_identities(tensor)) if tensor.name else None
    if values is None or any(size != 1 for size in values.shape[:-1]):
        return None
    return weights(b, values.reshape(values.shape[-1:]))


def align_widths(context: Context) -> None:
    """Pads a product of an odd width, such as a vocabulary, with columns that are dropped again."""

    def lower(b: Builder) -> Outcome:
        _, width = weight_shape(b.surgery, b.node) or (0, 0)
        if width < _LEAST_WIDTH or not (missing := -width % _ALIGNED):
            return None, ""
        return with_more_columns(b, missing), f"padded to a multiple of {_ALIGNED} columns"

    context.apply("speed", {"MatMul", "Gemm"}, lower)

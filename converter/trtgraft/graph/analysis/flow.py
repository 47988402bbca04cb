"""Where a tensor's values go, and where they come from."""

from collections.abc import Collection, Iterable, Iterator

from trtgraft.core.interface import RNG_INPUT, TensorSpec
from trtgraft.graph.io.load import Model
from trtgraft.graph.surgery import Graph, Node, Surgery, Tensor, op_of, walk

# Operators whose output holds values of their first input, unchanged.
MOVERS = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"}
    | {"Slice", "Gather", "GatherElements", "GatherND", "Split"}
)
SIZED_BY_DATA = frozenset({"NonZero", "Compress", "Unique", "NonMaxSuppression"})
ARITHMETIC = frozenset({"Concat", "Cast", "Add", "Sub", "Mul", "Div", "Neg", "Min", "Max", "Mod"})
POINTWISE = frozenset(
    {"Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil"}
    | {"Celu", "Clip", "Cos", "Cosh", "Div", "Elu", "Equal", "Erf", "Exp", "Floor", "Gelu"}
    | {"Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity", "IsInf", "IsNaN"}
    | {"LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod", "Mul"}
    | {"Neg", "Not", "Or", "PRelu", "Pow", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid"}
    | {"Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Tan", "Tanh"}
    | {"Where", "Xor"}
)

# The operands whose values decide an output's shape.
SHAPE_OPERANDS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (3,),
    "Slice": (1, 2, 4),
    "Split": (1,),
    "Tile": (1,),
    "Unpack": (1,),
}


def uses(tensor: Tensor, through: Collection[str] = ()) -> Iterator[tuple[Node, int]]:
    """Yield each node and operand index that reads the values, following movers and `through`."""
    pending, seen = [tensor], {tensor.name}
    while pending:
        current = pending.pop()
        for node in current.outputs:
            for index in (i for i, operand in enumerate(node.inputs) if operand is current):
                yield node, index
                if op_of(node) in through or (op_of(node) in MOVERS and index == 0):
                    pending += [output for output in node.outputs if output.name not in seen]
                    seen.update(output.name for output in node.outputs)


def ancestors(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yield the tensors, and all that their values are computed from."""
    pending, seen = list(tensors), {""}
    while pending:
        tensor = pending.pop()
        if tensor.name in seen:
            continue
        seen.add(tensor.name)
        yield tensor
        for node in tensor.inputs:
            if op_of(node) not in ("Shape", "Size"):
                pending += node.inputs
            pending += [output for body in node.subgraphs() for output in body.outputs]


def size_operands(nodes: Iterable[Node]) -> list[Tensor]:
    """Return the operands whose values decide a size, with a TopK's K and a Resize's scales."""
    operands = {**SHAPE_OPERANDS, "TopK": (1,), "Resize": (2, 3)}
    pairs = ((node, index) for node in nodes for index in operands.get(op_of(node), ()))
    return [node.inputs[index] for node, index in pairs if index < len(node.inputs)]


def shape_ingredients(graph: Graph) -> set[str]:
    """Return the tensors from whose values some shape is computed."""
    operands = (
        tensor
        for node in walk(graph)
        for index, tensor in enumerate(node.inputs)
        if index in SHAPE_OPERANDS.get(op_of(node), ())
    )
    return {tensor.name for tensor in ancestors(operands)}


def shape_inputs(model: Model) -> set[str]:
    """Return the inputs that are themselves shapes, for which TensorRT needs a range of values."""
    if not any(spec.could_be_a_shape for spec in model.inputs):
        return set()
    return shape_inputs_of(Surgery(model.proto, model.folder))


def shape_inputs_of(surgery: Surgery) -> set[str]:
    facts = ((tensor, surgery.fact(tensor)) for tensor in surgery.graph.inputs)
    return {
        tensor.name
        for tensor, fact in facts
        if tensor.name != RNG_INPUT
        and TensorSpec(tensor.name, str(fact.dtype), fact.shape).could_be_a_shape
        and any(i in SHAPE_OPERANDS.get(op_of(node), ()) for node, i in uses(tensor, ARITHMETIC))
    }

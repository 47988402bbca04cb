"""Find the nodes whose values fit the half type, but which need more than its 11 or 8 bits."""

import math
from collections.abc import Collection, Iterable

from trtgraft.core.arrays import is_float
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import ARITHMETIC, MOVERS, shape_ingredients
from trtgraft.graph.pattern import either, match, maybe, op
from trtgraft.graph.surgery import Node, Tensor, op_of, past, producer
from trtgraft.rewrites.precision.operators import (
    COMPARISONS,
    LOWERED_LOOSELY,
    PERIODIC,
    PRODUCTS,
    STEPS,
    SUMS,
    TOTALS,
)
from trtgraft.rewrites.precision.overflow import Reasons
from trtgraft.rewrites.precision.view import View

_LONG_SUM = 256
_LARGE = 16.0  # past it, half rounding moves an angle or a position by a hundredth
_LONGEST_CHAIN = 8  # of readers, so that a residual stream does not end up in FP32
_SEE_MAGNITUDE = MOVERS | ARITHMETIC | COMPARISONS | PERIODIC | STEPS | {"Where", "Pad", "Clip"}
_AFTER_VARIANCE = MOVERS | ARITHMETIC | {"Sqrt", "Reciprocal", "Pow", "Clip"}
_SQUARE = either(op("Pow", "x", None, name="square"), op("Mul", "x", "x", name="square"))
_CENTRED = maybe("Cast", op("Sub", None, op(SUMS, ..., name="mean"), name="centring"))


def rewrite_internals(view: View) -> Reasons:
    for node in view.nodes:
        if node.name in view.origins and view.origin(node) not in LOWERED_LOOSELY:
            yield node, f"it is a step of the rewritten {view.origin(node)}"


def own_scales(view: View) -> Reasons:
    """Find the nodes of a quantised model whose scales must not be rounded."""
    for node in view.nodes:
        if op_of(node) == "QuantizeLinear":
            yield node, "a rounded scale would give other codes"
        elif op_of(node) in PRODUCTS and all(pair := _dequantisers(node)):
            why = "TensorRT-RTX gets a product of two quantised tensors wrong with half scales"
            yield from ((each, why) for each in (node, *pair))
        elif op_of(node) == "DequantizeLinear":
            scales = view.surgery.values_of(node.inputs[1])
            if scales is not None and (abs(scales) < view.format.smallest_subnormal).any():
                yield node, f"its values are too small for {view.half}"


def _dequantisers(product: Node) -> list[Node | None]:
    return [producer(past(x, *MOVERS), "DequantizeLinear") for x in product.inputs[:2]]


def long_sums(view: View) -> Reasons:
    for node in (node for node in view.nodes if op_of(node) in SUMS):
        whole, reduced = (_largest_size(view, t) for t in (node.inputs[0], node.outputs[0]))
        if whole is None or reduced is None or whole > _LONG_SUM * reduced:
            yield node, "it is a long sum"


def _largest_size(view: View, tensor: Tensor) -> int | None:
    shape = view.surgery.fact(tensor).static_shape
    shape = view.largest.get(tensor.name, Fact()).static_shape if shape is None else shape
    return None if shape is None else math.prod(shape)


def statistics(view: View) -> Reasons:
    """Find spelled-out normalisations, from the mean to the division by the deviation."""
    for node in view.nodes:
        squared = match(_SQUARE, node.inputs[0]) if op_of(node) in SUMS else None
        if squared is None and op_of(node) not in ("ReduceL2", "ReduceSumSquare"):
            continue
        found = _up_to_the_division(view, node)
        if squared and (centred := match(_CENTRED, squared["x"])):
            found += [squared["square"], centred["centring"], centred["mean"]]
        elif squared:  # The variance is the mean of the squares, less the square of the mean.
            found += [squared["square"], *(n for n in squared["x"].outputs if op_of(n) in SUMS)]
        yield from ((each, "it computes a normalisation's statistics") for each in found)


def _up_to_the_division(view: View, variance: Node) -> list[Node]:
    found = [(variance, 0)]
    for node, depth in found:
        varying = [t for t in node.inputs if t.name and not view.is_constant(t)]
        applied = op_of(node) in ("Mul", "Div") and len(varying) > 1
        if not applied and depth < _LONGEST_CHAIN:
            readers = (r for r in view.readers(node.outputs[0]) if op_of(r) in _AFTER_VARIANCE)
            found += [(reader, depth + 1) for reader in readers]
    return [node for node, _ in found]


def running_totals(view: View) -> Reasons:
    totals = [node for node in view.nodes if view.origin(node) in TOTALS]
    yield from ((node, "it is a running total") for node in totals)
    for node in _downstream(view, totals, _SEE_MAGNITUDE | {"Sqrt", "Log"}, above=-1):
        yield node, "it reads a running total"


def phases(view: View) -> Reasons:
    turning = [n for n in view.nodes if op_of(n) in PERIODIC and view.peak(n.inputs[0]) > _LARGE]
    yield from ((node, "it computes a large angle") for node in _upstream(view, turning, ()))


def counting(view: View) -> Reasons:
    """Find floats that become integers, and integers that are too large for a half float."""
    exact = 2.0 ** (view.format.nmant - 1)
    steps, counts = [], []
    for node in view.nodes:
        op, results = op_of(node), view.floats(node.outputs)
        result = view.surgery.fact(node.outputs[0]).dtype
        if op in STEPS or (op == "Cast" and result is not None and result.kind in "iu"):
            steps.append(node)
        elif op == "Range" or (op == "Cast" and _is_count(view, node, results, exact)):
            counts.append(node)
    sizes = shape_ingredients(view.surgery.graph)
    found = _upstream(view, steps, {n.name for n in steps if n.outputs[0].name in sizes})
    positions = [t for node in view.all_nodes for t in view.floats(_position_operands(node))]
    found += counts + _upstream(view, [n for t in positions for n in t.inputs], ())
    sources = [node for node in found if view.origin(node) in ("Resize", "Range", "Cast", *STEPS)]
    found += _downstream(view, sources, _SEE_MAGNITUDE, above=_LARGE)
    yield from ((node, "a size, an index or a position depends on it") for node in found)


def _is_count(view: View, cast: Node, results: list[Tensor], exact: float) -> bool:
    source = view.surgery.fact(cast.inputs[0]).dtype
    integer = source is not None and not is_float(source) and source.itemsize > 1
    return integer and any(view.peak(tensor) > exact for tensor in results)


def _position_operands(node: Node) -> list[Tensor]:
    places = {"Resize": slice(1, 3), "GridSample": slice(1, 2), "RoiAlign": slice(1, 2)}
    return list(node.inputs[places.get(op_of(node), slice(0))])


def _upstream(view: View, starts: Iterable[Node], thorough: Collection[str]) -> list[Node]:
    """Walk back to the nearest learned layer; from a `thorough` node or a total, to the inputs."""
    pending = [(node, node.name in thorough) for node in starts]
    found: dict[str, tuple[Node, bool]] = {}
    while pending:
        node, deep = pending.pop()
        deep = deep or view.origin(node) in TOTALS
        if (node.name in found and found[node.name][1] >= deep) or (
            _is_learned(view, node) and not deep
        ):
            continue
        found[node.name] = (node, deep)
        returned = (tensor for body in node.subgraphs() for tensor in body.outputs)
        pending += [(n, deep) for t in view.floats((*node.inputs, *returned)) for n in t.inputs]
    return [node for node, _ in found.values()]


def _is_learned(view: View, node: Node) -> bool:
    sources = (past(tensor, "DequantizeLinear") for tensor in view.floats(node.inputs))
    return op_of(node) in PRODUCTS and any(
        view.is_constant(t) and not view.surgery.fact(t).is_small for t in sources
    )


def _downstream(view: View, starts: list[Node], ops: Collection[str], above: float) -> list[Node]:
    """Follow readers among `ops`, for as long as the magnitude stays `above` a limit."""
    found, seen = [(node, 0) for node in starts], {node.name for node in starts}
    for node, depth in found:
        tensors = view.floats(node.outputs) if op_of(node) not in PERIODIC else []
        for tensor in (t for t in tensors if depth < _LONGEST_CHAIN and view.peak(t) > above):
            for reader in view.readers(tensor):
                if op_of(reader) in ops and reader.name not in seen:
                    seen.add(reader.name)
                    found.append((reader, depth + (op_of(reader) not in MOVERS)))
    return [node for node, _ in found[len(starts) :]]

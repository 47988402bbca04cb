"""One forward pass that finds every tensor's type and shape, and the value of small constants.

ONNX's whole-model inference loses a shape at the first computed Reshape and trusts stale
annotations. Here its per-node rules see real values, and a result's size is known before the
result is computed.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np
import onnx

from trtgraft.graph.analysis.facts import Dim, Fact
from trtgraft.graph.analysis.shape_vectors import VECTOR_OPS, through_vectors
from trtgraft.graph.ort import evaluate
from trtgraft.graph.plugin_nodes import plugin_of, plugin_outputs
from trtgraft.graph.protos import RANDOM_OPS, STANDARD_DOMAINS, opset_of

Facts = dict[str, Fact]

# Folding a quantised weight would take it out of INT8.
_NEVER_FOLDED = RANDOM_OPS | {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
# Some versions of these have no shape rule of their own.
_SHAPED_LIKE = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}
_KEEP_RANK = (
    *("Split", "Slice", "Pad", "Tile", "Resize"),
    *("GroupNormalization", "MeanVarianceNormalization"),
)
_SCALED = ("Resize", "Upsample")
_POOLS_AS_RUN = 22  # older rules count a last window that starts in the padding
_MOST_REMEMBERED = 20_000
_remembered: dict[object, list[Fact]] = {}


def infer(model: onnx.ModelProto, example: Mapping[str, Fact] | None = None) -> Facts:
    """Return the facts that hold for all inputs or, given an `example` of them, for that one.

    The example may also assume the values of other tensors.
    """
    inference = _Inference(opset_of(model), example)
    inputs = [Fact.of_info(info) for info in model.graph.input]
    for index, info in enumerate(model.graph.input):
        if example and info.name in example:  # its type is the graph's, which a rule may change
            inputs[index] = replace(example[info.name], dtype=inputs[index].dtype)
    inference.run(model.graph, inputs)
    return inference.facts


def infer_node(node: onnx.NodeProto, facts: Mapping[str, Fact], opset: int) -> list[Fact]:
    """Return a fact for each output of a node that has no subgraphs."""
    inputs = [facts.get(name, Fact()) for name in node.input if name]
    if plugin := plugin_of(node):
        return plugin_outputs(plugin, inputs)
    if node.domain not in STANDARD_DOMAINS:
        return [Fact()] * len(node.output)
    if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
        return [Fact.of_tensor(node.attribute[0].t)]
    # Real graphs repeat themselves, and a pass infers them again at each corner of the profile.
    attributes = tuple(attribute.SerializeToString() for attribute in node.attribute)
    form = (tuple(map(bool, node.input)), tuple(map(bool, node.output)))
    # Symbols are numbered in order of appearance, so that like nodes share one result.
    local: dict[Dim, Dim] = {}
    places = tuple(
        s and local.setdefault(s, f"s{len(local)}") for fact in inputs for s in fact.symbols
    )
    key = (node.op_type, opset, attributes, form, places, *((f.key, not f.symbols) for f in inputs))
    if key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _infer_standard(node, [fact.renamed(local) for fact in inputs], opset)
    actual = {place: symbol for symbol, place in local.items()}
    outputs = [f.renamed(actual) if any(f.symbols) else f for f in _remembered[key]]
    if node.op_type in VECTOR_OPS and inputs and outputs and outputs[0].value is None:
        outputs[0] = through_vectors(node, inputs, outputs[0])
    return outputs


def _infer_standard(node: onnx.NodeProto, inputs: Sequence[Fact], opset: int) -> list[Fact]:
    if node.op_type == "NonZero" and inputs and inputs[0].shape:
        return [Fact(np.dtype(np.int64), (len(inputs[0].shape), None))]
    if node.op_type in ("Shape", "Size") and inputs and (measured := _measure(node, inputs[0])):
        return [measured]
    if node.op_type == "Range" and (counted := _integer_range(inputs)):
        return [counted]
    if node.op_type == "STFT" and inputs and (signal := inputs[0].shape) and len(signal) == 2:
        inputs = [Fact(inputs[0].dtype, (*signal, 1)), *inputs[1:]]  # as ONNX Runtime reads it
    if node.op_type == "STFT" and all(a.name != "onesided" for a in node.attribute):
        node = copy(node)  # the rule of onnx 1.23 has the wrong default
        node.attribute.append(onnx.helper.make_attribute("onesided", 1))
    if node.op_type in ("AveragePool", "LpPool", "MaxPool"):
        opset = max(opset, _POOLS_AS_RUN)
    outputs = _apply_shape_rule(node, inputs, opset)
    if node.op_type in _SCALED and outputs[0].shape and (sizes := _scaled_sizes(node, inputs)):
        kept = outputs[0].symbols if len(sizes) == len(outputs[0].shape) else ()
        outputs = [Fact(outputs[0].dtype, sizes, None, kept)]
    if any(fact.shape is None for fact in outputs) and (rank := _rank_of(node, inputs)) is not None:
        vague = Fact(inputs[0].dtype, (None,) * rank)
        outputs = [vague if fact.shape is None else fact for fact in outputs]
    values = [fact.value for fact in inputs if fact.value is not None and fact.is_plain]
    if (
        len(values) == len(inputs)
        and node.op_type not in _NEVER_FOLDED
        and all(fact.is_small and fact.is_plain for fact in outputs)
        and (results := evaluate(node, values, opset))
    ):
        return [Fact.of_array(result) for result in results]
    return outputs


def _scaled_sizes(node: onnx.NodeProto, inputs: Sequence[Fact]) -> tuple[int | None, ...] | None:
    """Size a Resize as ONNX Runtime does, in FP32, where 10 * 0.7 is 7. ONNX's rule gets 6."""
    named = dict(zip(filter(None, node.input), inputs, strict=True))
    place = 1 if len(node.input) == 2 else 2
    scales = named.get(node.input[place], Fact()).value if len(node.input) > place else None
    shape = inputs[0].shape
    if scales is None or shape is None:
        return None
    axes = next((a.ints for a in node.attribute if a.name == "axes"), range(len(shape)))
    if scales.size != len(axes):
        return None
    by_axis = {axis % len(shape): scale for axis, scale in zip(axes, scales, strict=True)}
    return tuple(d and int(np.float32(d) * by_axis.get(a, 1)) for a, d in enumerate(shape))


def _rank_of(node: onnx.NodeProto, inputs: Sequence[Fact]) -> int | None:
    """Find the rank where ONNX's rule gives up: on computed sizes or axes, or on a scalar."""
    if node.op_type in _KEEP_RANK and inputs and inputs[0].shape:
        return len(inputs[0].shape)
    if node.op_type == "Reshape" and len(inputs) == 2 and inputs[1].static_shape:
        return inputs[1].static_shape[0]
    if node.op_type in ("Squeeze", "Unsqueeze") and len(inputs) == 2:
        shape, axes = inputs[0].shape, inputs[1].static_shape
        if shape is not None and axes and axes[0]:
            return len(shape) + (axes[0] if node.op_type == "Unsqueeze" else -axes[0])
    if node.op_type == "GatherND" and len(inputs) == 2 and (x := inputs[0].shape):
        return 0 if inputs[1].shape == (len(x),) else None
    return 4 if node.op_type == "STFT" and inputs else None


def _measure(node: onnx.NodeProto, fact: Fact) -> Fact | None:
    if fact.shape is None:
        return None
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    sizes = fact.shape[bounds.get("start") : bounds.get("end")]
    if None in sizes:
        return None
    shape = np.array(sizes, np.int64)
    return Fact.of_array(shape if node.op_type == "Shape" else np.array(shape.prod()))


def _integer_range(inputs: Sequence[Fact]) -> Fact | None:
    """Compute a Range exactly. ONNX and some ONNX Runtime releases are wrong above 2^53."""
    values = [fact.value for fact in inputs if fact.value is not None and fact.value.size == 1]
    if len(values) != 3 or values[0].dtype.kind != "i" or not values[2]:
        return None
    numbers = range(*(value.item() for value in values))
    fact = Fact(values[0].dtype, (len(numbers),))
    return Fact.of_array(np.array(numbers, fact.dtype)) if fact.is_small else fact


def _apply_shape_rule(node: onnx.NodeProto, inputs: Sequence[Fact], opset: int) -> list[Fact]:
    named = dict(zip(filter(None, node.input), inputs, strict=True))
    types = {}
    if all(fact.dtype is not None for fact in inputs):
        # An operator that ONNX does not know, or a faulty node, is for the parser to report.
        with suppress(Exception):
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(_SHAPED_LIKE.get(node.op_type, node.op_type), opset),
                node,
                {name: fact.type_proto(symbolic=True) for name, fact in named.items()},
                {
                    name: onnx.numpy_helper.from_array(fact.value)
                    for name, fact in named.items()
                    if fact.value is not None
                },
                opset_imports=[onnx.helper.make_opsetid("", opset)],
            )
    return [Fact.of_info(onnx.ValueInfoProto(type=types.get(name))) for name in node.output]


class _Inference:
    def __init__(self, opset: int, example: Mapping[str, Fact] | None) -> None:
        self.facts: Facts = {}
        self._opset = opset
        self._is_example = example is not None
        self._assumed = example or {}

    def run(self, graph: onnx.GraphProto, inputs: Sequence[Fact]) -> list[Fact]:
        # Exporters leave stale sizes in annotations, so only their types and ranks are believed.
        hints = {
            info.name: Fact.of_info(info).rank_only()
            for info in (*graph.value_info, *graph.input, *graph.output)
        }
        self.facts.update((tensor.name, Fact.of_tensor(tensor)) for tensor in graph.initializer)
        self._record([info.name for info in graph.input], inputs, hints)
        for node in graph.node:
            self._record(node.output, self._outputs(node), hints)
            self.facts.update((n, self._assumed[n]) for n in node.output if n in self._assumed)
        return [self.facts.get(info.name, Fact()) for info in graph.output]

    def _record(self, names: Sequence[str], found: Sequence[Fact], hints: Facts) -> None:
        for index, name in enumerate(names):
            fact, hint = found[index] if index < len(found) else Fact(), hints.get(name, Fact())
            if fact.shape is None:
                fact = Fact(hint.dtype if fact.dtype is None else fact.dtype, hint.shape)
            if name:
                self.facts[name] = fact.named(name)

    def _outputs(self, node: onnx.NodeProto) -> list[Fact]:
        bodies = {a.name: a.g for a in node.attribute if a.HasField("g")}
        if not bodies:
            return infer_node(node, self.facts, self._opset)
        inputs = [self.facts.get(name, Fact()) for name in node.input]
        if node.op_type == "Loop" and "body" in bodies:
            return self._loop(bodies["body"], inputs[2:])
        if node.op_type == "Scan" and "body" in bodies:
            return self._scan(node, bodies["body"], inputs)
        results = [self.run(body, []) for body in bodies.values()]
        if node.op_type == "If" and inputs and (condition := inputs[0].value) is not None:
            taken = "then_branch" if condition.all() else "else_branch"
            return dict(zip(bodies, results, strict=True)).get(taken, [])
        return list(map(_either, *results)) if node.op_type == "If" and len(results) == 2 else []

    def _state(self, initial: Fact) -> Fact:
        """Describe a loop's state, whose size may change. An example keeps its first size."""
        return Fact(initial.dtype, initial.shape) if self._is_example else initial.rank_only()

    def _loop(self, body: onnx.GraphProto, initial: Sequence[Fact]) -> list[Fact]:
        counter, condition = Fact(np.dtype(np.int64)), Fact(np.dtype(bool))
        results = self.run(body, [counter, condition, *map(self._state, initial)])[1:]
        return [
            *map(self._state, results[: len(initial)]),
            *map(Fact.stacked, results[len(initial) :]),
        ]

    def _scan(self, node: onnx.NodeProto, body: onnx.GraphProto, inputs: list[Fact]) -> list[Fact]:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if self._opset < 9 or "num_scan_inputs" not in attributes:
            self.run(body, [])
            return []
        states = len(inputs) - attributes["num_scan_inputs"].i
        axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else []
        slices = map(_sliced, inputs[states:], axes or [0] * len(inputs))
        results = self.run(body, [*map(self._state, inputs[:states]), *slices])
        stacks = (result.stacked().rank_only() for result in results[states:])
        return [*map(self._state, results[:states]), *stacks]


def _either(one: Fact, other: Fact) -> Fact:
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return Fact(one.dtype)
    shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
    symbols = tuple(a if a == b else None for a, b in zip(one.dims, other.dims, strict=True))
    return Fact(one.dtype, shape, None, symbols)


def _sliced(fact: Fact, axis: int) -> Fact:
    if not fact.shape:
        return Fact(fact.dtype)
    axis %= len(fact.shape)
    return Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])

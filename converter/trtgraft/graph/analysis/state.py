"""Find a model's state: the caches that it appends to, and the pairs that the user names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import onnx

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import TensorSpec
from trtgraft.core.state import State, StatePair
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.io.load import Model
from trtgraft.graph.protos import all_nodes, subgraphs_of

# By operator and output: the input that is its past, and the axis along which that grows.
_FUSED_CACHES = {
    ("", "Attention"): {1: (4, 2), 2: (5, 2)},
    ("com.microsoft", "Attention"): {1: (4, 3)},
    ("com.microsoft", "MultiHeadAttention"): {1: (6, 2), 2: (7, 2)},
    ("com.microsoft", "GroupQueryAttention"): {1: (3, 2), 2: (4, 2)},
}
_ON_THE_WAY = MOVERS | {"Cast", "Mul", "Div"}


def find_state(model: Model, named: Mapping[str, str]) -> State | None:
    """Return the state, or None if there is none. `named` gives the output for some inputs."""
    inputs, outputs = ({s.name: s for s in specs} for specs in (model.inputs, model.outputs))
    for name, output in named.items():
        _check_pair(name, output, inputs, outputs)
    tracer = _Tracer(model.proto.graph)
    pairs = {
        name: StatePair(name, output, axis % len(shape))
        for output in (outputs if tracer.has_attention else ())
        for name, axis in tracer.appended_to(output)
        if name in inputs and len(shape := inputs[name].shape or ()) > 2
        if not isinstance(shape[axis], int)
    }
    if pairs:  # A cross-attention's cache is computed once, so only its name ties it to an output.
        by_name = {re.sub("^present(_key_values)?", "", name): name for name in outputs}
        for name in (name for name in inputs if name.startswith("past") and name not in pairs):
            if present := by_name.get(re.sub("^past(_key_values)?", "", name)):
                pairs[name] = StatePair(name, present)
    is_decoder = bool(pairs)
    for name, output in named.items():
        if name not in pairs or pairs[name].output != output:
            pairs[name] = StatePair(name, output)
    ordered = tuple(pairs[name] for name in inputs if name in pairs)
    others = [spec for name, spec in inputs.items() if name not in pairs]
    if is_decoder:
        return _decoder(ordered, others, tracer.conditions)
    return State(ordered) if ordered else None


def _check_pair(
    name: str, output: str, inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]
) -> None:
    if name not in inputs:
        raise InputError(f"--state: the model has no input {name!r}.", suggest(name, inputs))
    if output not in outputs:
        raise InputError(f"--state: the model has no output {output!r}.", suggest(output, outputs))
    one, other = inputs[name], outputs[output]
    ranks = {len(spec.shape) for spec in (one, other) if spec.shape is not None}
    if one.dtype != other.dtype or len(ranks) > 1:
        raise InputError(
            f"--state: {name!r} is {one.type_text}, and {output!r} is {other.type_text}.",
            "Pair an input with an output of its own type and rank.",
        )


def _decoder(pairs: tuple[StatePair, ...], others: list[TensorSpec], conditions: set[str]) -> State:
    def first(specs: Iterator[TensorSpec]) -> str | None:
        return next((spec.name for spec in specs), None)

    # Where an encoder's inputs are there too, one side's names say so.
    own = [s for s in others if s.name.startswith("decoder")]
    own = own or [s for s in others if "encoder" not in s.name]
    ranks = {spec.name: len(spec.shape or ()) for spec in own}
    mask = first(s for s in own if "mask" in s.name and ranks[s.name] == 2)
    positions = first(s for s in own if "position" in s.name and 0 < ranks[s.name] < 3)
    rest = (s for s in own if ranks[s.name] > 1 and not re.search("mask|position|type", s.name))
    tokens = first(iter(sorted(rest, key=lambda spec: "int" not in spec.dtype)))
    switch = first(s for s in others if s.name in conditions and s.is_static)
    return State(pairs, tokens, mask, positions, switch) if tokens else State(pairs)


class _Tracer:
    """Follows an output back, through branches too, to the input that it extends."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        nodes = list(all_nodes(graph))
        self._producers = {name: node for node in nodes for name in node.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in nodes:
            for name in node.input:
                self._readers[name].append(node)
        self._weights = {tensor.name for tensor in graph.initializer}
        self.has_attention = any(n.op_type == "Softmax" or "Attention" in n.op_type for n in nodes)
        self.conditions = {node.input[0] for node in graph.node if node.op_type == "If"}

    def appended_to(self, name: str) -> Iterator[tuple[str, int]]:
        """Yield each tensor that this one extends, with the axis."""
        if (node := self._producers.get(name := self._source(name))) is None:
            return
        index = list(node.output).index(name)
        if node.op_type == "If":
            for branch in subgraphs_of(node):
                yield from self.appended_to(branch.output[index].name)
        elif node.op_type == "Concat" and self._is_attended_to(name):
            yield self._source(node.input[0]), onnx.helper.get_node_attr_value(node, "axis")
        elif past := _FUSED_CACHES.get((node.domain, node.op_type), {}).get(index):
            yield from ((self._source(x), past[1]) for x in node.input[past[0] :][:1])

    def _is_attended_to(self, name: str) -> bool:
        """Keys and values meet another computed tensor in a product. Joined tokens meet weights."""
        for node in self._readers[name]:
            if node.op_type in ("MatMul", "Einsum") or "Attention" in node.op_type:
                others = {self._source(x) for x in node.input[:3]} - {self._source(name)}
                if others - self._weights:
                    return True
            elif node.op_type in _ON_THE_WAY and any(map(self._is_attended_to, node.output)):
                return True
        return False

    def _source(self, name: str) -> str:
        while (node := self._producers.get(name)) and len(node.input) == 1:
            if node.op_type not in ("Identity", "Cast", "Concat"):
                break
            name = node.input[0]
        return name

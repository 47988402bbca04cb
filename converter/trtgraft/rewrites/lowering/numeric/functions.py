"""Expand an operator through the function by which ONNX defines it. This rule comes last.

Swish(x)  ->  x * Sigmoid(alpha * x)
"""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.graph.parts.ancestors import nodes_computing
from trtgraft.graph.protos import STANDARD_DOMAINS, subgraphs_of, with_attributes_bound
from trtgraft.graph.surgery import walk
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

# TensorRT has a layer for each of these. It refuses one only for its type, as it would the body.
_LAYERS = {
    *("CastLike", "Clip", "Elu", "GreaterOrEqual", "HardSigmoid", "LeakyRelu", "LessOrEqual"),
    *("LogSoftmax", "PRelu", "Relu", "Selu", "Softmax", "Softplus", "Softsign", "ThresholdedRelu"),
}
_UNFIT_BODIES = {"Bernoulli", "Range", "SequenceMap"}  # Bernoulli's is inverted; the others loop.
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64}

Scope = MutableMapping[str, Value | None]
Attributes = Mapping[str, onnx.AttributeProto]


def expand(b: Builder) -> Outcome:
    if b.node.op in _UNFIT_BODIES:
        return None, ""
    node = b.surgery.current_proto(b.node)
    domain = node.domain if node.domain not in STANDARD_DOMAINS else ""
    version = next((o.version for o in b.surgery.opset_imports if o.domain == domain), 1)
    version = version if domain else b.surgery.opset
    if not onnx.defs.has(node.op_type, version, domain):
        return None, ""
    schema = onnx.defs.get_schema(node.op_type, version, domain)
    if (body := _body(b, node, schema, version)) is None:
        return None, ""
    attributes = {name: a.default_value for name, a in schema.attributes.items()}
    attributes = {name: a for name, a in attributes.items() if a.type}
    attributes |= {attribute.name: attribute for attribute in node.attribute}
    # A body may hold the nodes of a graph attribute, which read the model's own tensors.
    inner = (node for graph in b.node.subgraphs() for node in walk(graph))
    scope: Scope = {t.name: b.value(t) for node in inner for t in node.inputs if t.name}
    scope.update(zip(body.input, b.inputs(), strict=False))
    wanted = [name if b.is_used(index) else "" for index, name in enumerate(body.output)]
    _emit(b, nodes_computing(body.node, wanted), scope, attributes)
    return [scope.get(name) for name in wanted], "expanded through its ONNX function"


def _body(b: Builder, node: onnx.NodeProto, schema: Any, opset: int) -> onnx.FunctionProto | None:
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    if not versions:
        return None
    if opset < min(versions):
        raise OpsetTooOldError(min(versions))
    version = max(v for v in versions if v <= opset)
    if version in schema.function_opset_versions:
        data = schema.get_function_with_opset_version(version)
    else:
        types = [_type_of(b, x).SerializeToString() for x in b.inputs()]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError):
            return None
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    return body if body.node else None


def _type_of(b: Builder, x: Value | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    b.rank(x)
    return x.fact.type_proto()


def _emit(b: Builder, nodes: Iterable[onnx.NodeProto], scope: Scope, given: Attributes) -> None:
    for template in nodes:
        node = with_attributes_bound(template, given)
        operands = [scope.get(name) for name in node.input]
        results: Sequence[Value | None]
        if node.op_type == "Constant":
            results = [_constant(b, node.attribute[0])]
        elif any(True for _ in subgraphs_of(node)):
            results = _branch(b, node, scope, given)
        else:
            results = _plain_node(b, node, operands)
        scope.update(pair for pair in zip(node.output, results, strict=True) if pair[0])


def _constant(b: Builder, attribute: onnx.AttributeProto) -> Value:
    if attribute.HasField("t"):
        return b.constant(onnx.numpy_helper.to_array(attribute.t))
    dtype = _CONSTANT_TYPES[attribute.name.removeprefix("value_").removesuffix("s")]
    return b.constant(onnx.helper.get_attribute_value(attribute), dtype)


def _branch(b: Builder, node: onnx.NodeProto, scope: Scope, given: Attributes) -> list[Any]:
    condition = scope.get(node.input[0]) if node.op_type == "If" else None
    if condition is None or condition.fact.value is None:
        raise CannotLowerError(
            "its ONNX function needs control flow at these shapes; export the model with static "
            "shapes, or with other operators in its place"
        )
    name = "then_branch" if condition.fact.value.item() else "else_branch"
    graph = next(attribute.g for attribute in node.attribute if attribute.name == name)
    constants = {t.name: b.constant(onnx.numpy_helper.to_array(t)) for t in graph.initializer}
    inner: Scope = ChainMap(dict(constants), scope)
    _emit(b, graph.node, inner, given)
    return [inner[output.name] for output in graph.output]


def _plain_node(b: Builder, node: onnx.NodeProto, operands: list[Any]) -> list[Value]:
    if node.op_type == "Identity":
        return operands
    if node.op_type == "CastLike" and not node.attribute and operands[1].dtype is not None:
        return [operands[0].to(operands[1].dtype)]
    if node.op_type == "ConstantOfShape" and node.attribute:
        return [b.Expand(b.scalar(_constant(b, node.attribute[0])), operands[0])]
    axes = next((a for a in node.attribute if a.name == "axes"), None)
    if axes and not _has_axes_attribute(node.op_type, b.surgery.opset):  # in an older body
        operands = [*operands, list(axes.ints)]
        node.attribute.remove(axes)
    return b.emit_like(node, operands, len(node.output))


@cache
def _has_axes_attribute(op: str, opset: int) -> bool:
    return "axes" in onnx.defs.get_schema(op, opset).attributes


def _defined_by_functions() -> set[str]:
    return {
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in onnx.defs.get_all_schemas_with_history()
        if schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    }


def _expand_unless_layer(b: Builder) -> Outcome:
    if b.node.op == "Gemm" and b.input(0).fact.shape and b.rank(b.input(0)) == 2:
        return None, ""
    return expand(b)


RULES = (
    Rule(
        "function",
        _defined_by_functions() - _LAYERS - _UNFIT_BODIES,
        "Expands an operator that the parser refuses through its ONNX function.",
        _expand_unless_layer,
    ),
)

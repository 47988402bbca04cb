"""Apply the rewrites that a `--plugins` module lists in its TRTGRAFT_REWRITES."""

import onnx

from trtgraft.core.errors import InputError, first_line
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.protos import STANDARD_DOMAINS, with_attributes_bound
from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.plugins.call import call_plugin
from trtgraft.rewrites.lowering.plugins.claims import Claim, check_claims
from trtgraft_plugins import Plugin, find


def apply_external_rewrites(context: Context) -> None:
    """Applies the rewrites that `--plugins` modules supply."""
    rewrites = context.settings.external
    claims: list[Claim] = []

    def lower(b: Builder) -> Outcome:
        node, label = onnx.NodeProto(), f"The rewrite for {op_of(b.node)}"
        node.CopyFrom(b.surgery.proto_of(b.node))
        inputs = [b.value(tensor) for tensor in b.node.inputs if tensor.name]
        try:
            answer = rewrites[op_of(b.node)](node)
        except Exception as problem:  # the user's code
            raise InputError(f"{label} failed on {node.name!r}: {first_line(problem)}.") from None
        if isinstance(answer, onnx.FunctionProto):
            return _inline(b, answer, inputs), "by a --plugins module"
        if isinstance(answer, Plugin) and len(node.output) == answer.output_count == 1:
            if not context.wants_plugin(b, only_a_plugin_works=True):
                return None, ""
            if find(answer.op_type) is None:
                raise InputError(f"{label} returns an unknown plugin. Mark its class with @add.")
            claims.append(Claim(node, answer, is_nested=bool(b.enclosing)))
            return call_plugin(b, answer, inputs, Builder.repeat), "plugin of a --plugins module"
        if answer is not None:
            raise InputError(f"{label} must return a one-output Plugin, a FunctionProto or None.")
        return None, ""

    if not rewrites:
        return
    for op in sorted(rewrites.keys() - {op_of(node) for node in walk(context.surgery.graph)}):
        context.warnings.append(
            f"--plugins has a rewrite for {op!r}, and the model has no such node."
        )
    before = context.surgery.export()
    context.apply("external", rewrites, lower)
    check_claims(context, before, claims)


def _inline(b: Builder, function: onnx.FunctionProto, inputs: list[Value]) -> list[Value]:
    values = dict(zip(function.input, inputs, strict=False))
    given = {a.name: a for a in (*function.attribute_proto, *b.surgery.proto_of(b.node).attribute)}
    try:
        for node in function.node:
            (output,) = node.output
            _check_meaning(node, function, b.surgery.opset)
            operands = (values[name] if name else None for name in node.input)
            values[output] = b.repeat(*operands, like=with_attributes_bound(node, given))
        return [values[name] for name in function.output]
    except (KeyError, ValueError):
        raise InputError(
            f"The function {function.name!r} must take the node's inputs, and be made of sorted "
            "nodes that have one output each."
        ) from None


def _check_meaning(node: onnx.NodeProto, function: onnx.FunctionProto, opset: int) -> None:
    theirs = next((o.version for o in function.opset_import if o.domain in STANDARD_DOMAINS), opset)
    versions = {
        onnx.defs.has(node.op_type, each) and onnx.defs.get_schema(node.op_type, each).since_version
        for each in (theirs, opset)
    }
    if node.domain in STANDARD_DOMAINS and len(versions) > 1:
        raise InputError(
            f"The function {function.name!r} is for opset {theirs}, whose {node.op_type} is not "
            f"that of the model's opset. Write it for opset {opset}."
        )

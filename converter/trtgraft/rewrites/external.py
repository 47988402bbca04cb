"""Apply the rewrites that a `--plugins` module lists in its TRTGRAFT_REWRITES."""

import onnx

from trtgraft.core.errors import InputError, first_line
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import op_of
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.plugin_call import call_plugin
from trtgraft_plugins import Plugin


def apply_external_rewrites(context: Context) -> None:
    """Applies the rewrites that `--plugins` modules supply."""
    rewrites = context.settings.external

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
            return call_plugin(b, answer, inputs, Builder.repeat), "plugin of a --plugins module"
        if answer is not None:
            raise InputError(f"{label} must return a one-output Plugin, a FunctionProto or None.")
        return None, ""

    if rewrites:
        context.apply("external", rewrites, lower)


def _inline(b: Builder, function: onnx.FunctionProto, inputs: list[Value]) -> list[Value]:
    values = dict(zip(function.input, inputs, strict=False))
    try:
        for node in function.node:
            (output,) = node.output
            values[output] = b.repeat(*(values[name] for name in node.input), like=node)
        return [values[name] for name in function.output]
    except (KeyError, ValueError):
        raise InputError(
            f"The function {function.name!r} must take the node's inputs, and be made of sorted "
            "nodes that have one output each."
        ) from None

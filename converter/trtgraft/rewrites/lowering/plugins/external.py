"""Apply the rewrites that a `--plugins` module lists in its TRTGRAFT_REWRITES."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import onnx

from trtgraft.core.errors import InputError, with_users_line
from trtgraft.graph.builder import Builder, Replacement, Value
from trtgraft.graph.io.load import Model
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.ort import is_unknown_operator
from trtgraft.graph.plugin_nodes import PLUGIN_DOMAIN, plugin_named_by
from trtgraft.graph.protos import STANDARD_DOMAINS, all_nodes, with_attributes_bound
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.plugins.call import call_plugin
from trtgraft.rewrites.lowering.plugins.claims import Claim, check_claims
from trtgraft_plugins import FieldError, Plugin, PluginError, find

Rewrites = Mapping[str, Callable[..., Any]]

_ANY_ARCHITECTURE = 90  # It has the features of older GPUs, and most of those of newer ones.


def apply_external_rewrites(context: Context) -> None:
    """Applies the rewrites that `--plugins` modules supply."""
    rewrites = {**_matched_by_name(context), **context.settings.external}
    claims: list[Claim] = []

    def lower(b: Builder) -> Outcome:
        node, inputs, answer = _ask(b, rewrites)
        if isinstance(answer, onnx.FunctionProto):
            results = _inline(b, answer, inputs)
            context.inlined.update(new.name for new in b.nodes)
            return results, "by a --plugins module"
        if answer is None:
            return None, ""
        has_workspace = type(answer).workspace_size is not Plugin.workspace_size
        if not context.wants_plugin(b, only_a_plugin_works=True, has_workspace=has_workspace):
            return None, ""
        _compile_kernels(answer, inputs)
        reference: Callable[..., Value] = Builder.repeat
        if is_unknown_operator(node):
            reference = partial(_as_plugin_node, answer)
        else:
            claims.append(Claim(node, answer, is_nested=bool(b.enclosing)))
        return call_plugin(b, answer, inputs, reference), "plugin of a --plugins module"

    if not rewrites:
        return
    present = {op_of(node): node for node in walk(context.surgery.graph)}
    unknown = [
        op
        for op, n in present.items()
        if op not in rewrites and is_unknown_operator(context.surgery.proto_of(n))
    ]
    for op in sorted(rewrites.keys() - present.keys()):
        alike = [known for known in unknown if known.rpartition(".")[2] == op.rpartition(".")[2]]
        for meant in alike or get_close_matches(op, unknown, cutoff=0.8):
            raise InputError(
                f"--plugins has a rewrite for {op!r}, and the model has no such node.",
                f"Did you mean {meant!r}?",
            )
        context.warnings.append(
            f"--plugins has a rewrite for {op!r}, and the model has no such node."
        )
    before = context.surgery.export()
    context.apply("external", rewrites, lower)
    check_claims(context, before, claims)


def _matched_by_name(context: Context) -> Rewrites:
    """Do what a parser that imports plugins would: give a node the plugin of its name."""
    named = (n for n in walk(context.surgery.graph) if find(n.op) and n.domain != PLUGIN_DOMAIN)
    if context.settings.target.imports_plugins:
        return {}
    return {
        op_of(n): plugin_named_by for n in named if is_unknown_operator(context.surgery.proto_of(n))
    }


def _compile_kernels(plugin: Plugin, inputs: list[Value]) -> None:
    """An engine builds without its kernels, so with no GPU only this shows a broken one."""
    dtypes = [x.dtype for index, x in enumerate(inputs) if index not in plugin.shape_inputs]
    try:
        for kernel in plugin.kernels(dtypes) if all(d is not None for d in dtypes) else ():
            if kernel.name.encode() + b"\0" not in kernel.compile(_ANY_ARCHITECTURE):
                raise PluginError(f'{kernel.source.name} has no extern "C" kernel {kernel.name}')
    except PluginError as problem:
        raise InputError(
            f"The plugin {plugin.op_type} is broken: {problem}".rstrip() + "\n", "Mend its source."
        ) from None
    except Exception as problem:  # the user's code
        raise InputError(
            f"{plugin.op_type} failed in `kernels`: {with_users_line(problem)}."
        ) from None


def with_operators_defined(model: Model, rewrites: Rewrites) -> Model:
    """Return the model with the user's function or plugin for each operator that nothing defines.

    An operator that ONNX or ONNX Runtime defines stays, so that it can judge the user's rewrite.
    """

    def define(b: Builder) -> Replacement:
        if not is_unknown_operator(b.surgery.proto_of(b.node)):
            return None
        _, inputs, answer = _ask(b, rewrites)
        if isinstance(answer, onnx.FunctionProto):
            return _inline(b, answer, inputs)
        return None if answer is None else _as_plugin_node(answer, b, *inputs)

    def define_all(surgery: Surgery) -> Model:
        if not replace_nodes(surgery, define, ops=rewrites):
            return model
        proto = surgery.export()
        if all(opset.domain != PLUGIN_DOMAIN for opset in proto.opset_import):
            proto.opset_import.add(domain=PLUGIN_DOMAIN, version=1)
        return replace(model, proto=proto)

    if not (rewrites and any(map(is_unknown_operator, all_nodes(model.proto.graph)))):
        return model
    return edit(model.proto, model.folder, define_all)


def _ask(
    b: Builder, rewrites: Rewrites
) -> tuple[onnx.NodeProto, list[Value], onnx.FunctionProto | Plugin | None]:
    """Return a copy of the node, its inputs, and what the user's rewrite makes of it."""
    node, label = onnx.NodeProto(), f"The rewrite for {op_of(b.node)}"
    node.CopyFrom(b.surgery.proto_of(b.node))
    try:
        answer = rewrites[op_of(b.node)](node)
    except FieldError as problem:
        raise InputError(
            f"{op_of(b.node)} {node.name!r} does not suit its plugin: {problem}"
        ) from None
    except Exception as problem:  # the user's code
        raise InputError(f"{label} failed on {node.name!r}: {with_users_line(problem)}.") from None
    if isinstance(answer, Plugin) and len(node.output) == answer.output_count == 1:
        if find(answer.op_type) is None:
            raise InputError(f"{label} returns an unknown plugin.", "Mark its class with @add.")
    elif not isinstance(answer, onnx.FunctionProto | None):
        raise InputError(f"{label} must return a one-output Plugin, a FunctionProto or None.")
    return node, [b.value(tensor) for tensor in b.node.inputs if tensor.name], answer


def _as_plugin_node(plugin: Plugin, b: Builder, *inputs: Value) -> Value:
    """Emit a node that calls no function. On the CPU, the plugin's `reference` computes it."""
    attributes: dict[str, Any] = plugin.attributes()
    node = onnx.helper.make_node(plugin.op_type, [], [], domain=PLUGIN_DOMAIN, **attributes)
    return b.repeat(*inputs, like=node)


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
            "that of the model's opset.",
            f"Write it for opset {opset}.",
        )

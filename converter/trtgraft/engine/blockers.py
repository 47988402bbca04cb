"""Every node that stands in the way. The parser itself stops at the first of most kinds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from trtgraft.core.report import Decision
from trtgraft.engine.parser import NO_SUCH_OPERATOR, refusal_probe
from trtgraft.graph.parts.single_node import isolated
from trtgraft.graph.plugin_nodes import PLUGIN_DOMAIN
from trtgraft.graph.protos import all_nodes, subgraphs_of
from trtgraft.graph.surgery import Surgery, has_subgraphs, op_of, walk
from trtgraft.trt.flavour import TensorRT

_WAY_OUT = "export the model with other operators in its place"
_OWN_RULE = "give a rule or a plugin for it with `--plugins`"
_LIBRARY_FRAME = re.compile(r"[/\\]torch[/\\]|<eval_with_key>")


def parser_refusal(node: str, op: str, why: str, remedy: str | None = None) -> Decision:
    if remedy is None:
        remedy = f"{_OWN_RULE}, or {_WAY_OUT}" if why == NO_SUCH_OPERATOR else _WAY_OUT
    return Decision(node or "the graph", op, "parser", "refused", why, remedy)


def refused_nodes(trt: TensorRT, model: onnx.ModelProto, folder: Path) -> list[Decision]:
    """The nodes that TensorRT refuses even on their own."""
    surgery, refusal = Surgery(model, folder), refusal_probe(trt, folder)
    reasons: dict[bytes, str | None] = {}
    refused = []
    for node in walk(surgery.graph):
        if node.domain == PLUGIN_DOMAIN or has_subgraphs(node):
            continue
        if (alone := isolated(surgery, node)) is not None:
            if (key := alone.SerializeToString()) not in reasons:
                reasons[key] = refusal(alone)
            # Alone, a node has shapes that are less known, of which the shape analyser complains.
            if (reason := reasons[key]) and "ShapeAnalyzer" not in reason:
                refused.append(parser_refusal(node.name, op_of(node), reason))
    return refused


def in_the_models_terms(
    blockers: Sequence[Decision],
    original: onnx.ModelProto,
    origins: Mapping[str, str],
    declined: Mapping[str, Decision],
) -> list[Decision]:
    """Restate blockers by the user's own nodes, with a rule's reason and the exporter's line."""
    nodes = {node.name: node for node in all_nodes(original.graph)}
    named: dict[str, Decision] = {}
    for blocker in blockers:
        name = origins.get(blocker.node, blocker.node)
        reason = declined.get(blocker.node, blocker) if blocker.rule == "parser" else blocker
        why, remedy = reason.why, reason.remedy
        if (node := nodes.get(name)) is not None:
            op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            why = why if name == blocker.node or op == blocker.op else f"as {blocker.op}, {why}"
            why = f"{why} ({source})" if (source := source_line(node)) else why
            blocker = replace(blocker, node=name, op=op, why=why, remedy=remedy)
        named.setdefault(name, blocker)
    return list(named.values())


def top_level_nodes(model: onnx.ModelProto, names: Iterable[str]) -> dict[str, set[str]]:
    """Group the named nodes by the node of the main graph that they are, or are nested in."""
    wanted = set(names)
    held = {
        node.name: wanted & {node.name, *(n.name for g in subgraphs_of(node) for n in all_nodes(g))}
        for node in model.graph.node
    }
    return {name: inside for name, inside in held.items() if inside}


def source_line(node: onnx.NodeProto) -> str:
    """The innermost line of the model's own code, from either of PyTorch's exporters."""
    traces = [entry.value for entry in node.metadata_props if entry.key.endswith("stack_trace")]
    text = "\n".join([*traces, node.doc_string])
    frames = re.findall(r'File "([^"\n]+)", line (\d+)', text)[::-1]
    frames += re.findall(r"^(\S[^\n(]*\.py)\((\d+)\):", text, re.MULTILINE)
    own = [frame for frame in frames if not _LIBRARY_FRAME.search(frame[0])] or frames
    return "exported from {}:{}".format(*own[0]) if own else ""

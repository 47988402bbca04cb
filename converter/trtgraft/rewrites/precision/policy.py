"""Decide the type of every node."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.precision import Choice, Kept
from trtgraft.graph.surgery import Node, op_of, with_nested
from trtgraft.rewrites.precision import overflow, sensitive
from trtgraft.rewrites.precision.operators import FOLLOWERS, PRODUCTS
from trtgraft.rewrites.precision.overflow import Reasons
from trtgraft.rewrites.precision.view import View

NEIGHBOURS = "its neighbours are in FP32"


def choose(view: View, patterns: Sequence[str], on_cpu: Collection[str], half_io: bool) -> Choice:
    masks = overflow.find_masks(view)
    on_host = with_nested(node for node in view.all_nodes if node.name in on_cpu)
    scanned = with_nested(node for node in view.all_nodes if op_of(node) == "Scan")
    reasons: dict[str, str] = {}
    for node, why in chain(
        _asked_for(view, patterns),
        ((node, "it runs on the CPU") for node in on_host),
        ((node, "TensorRT-RTX gets a Scan wrong in half precision") for node in scanned),
        sensitive.running_totals(view),
        sensitive.rewrite_internals(view),
        sensitive.own_scales(view),
        sensitive.statistics(view),
        overflow.wholly_masked_rows(view),
        overflow.out_of_range(view, masks),
        sensitive.counting(view),
        sensitive.phases(view),
        sensitive.long_sums(view),
        ((n, f"it has no {view.half} form here") for n in view.nodes if not view.has_half_form(n)),
    ):
        reasons.setdefault(node.name, why)
    return settle(view, reasons, masks, half_io)


def keeping_more(view: View, choice: Choice, more: Mapping[str, str]) -> Choice:
    reasons = {kept.node: kept.why for kept in choice.kept if kept.why != NEIGHBOURS}
    return settle(view, {**more, **reasons}, choice.masks, choice.half_io)


def settle(view: View, reasons: Mapping[str, str], masks: Collection[str], half_io: bool) -> Choice:
    """Give the nodes that have no reason to be in FP32 the types that need the fewest Casts."""
    graph, half, undecided = view.surgery.graph, set[str](), list[Node]()
    entering = {tensor.name for tensor in graph.inputs}
    narrow = set(entering) if half_io else set()  # tensors that are made in the half type
    loose: set[str] = set()  # tensors that can be made in either type at no cost
    for node in (node for node in view.nodes if node.name not in reasons):
        given = {t.name for t in view.operands(node) if not view.is_constant(t)} - loose
        results = {tensor.name for tensor in node.outputs}
        if op_of(node) in FOLLOWERS and not given:
            undecided.append(node)
            loose |= results
            continue
        if op_of(node) in FOLLOWERS:  # a comparison must not round what has been kept exact
            is_half = bool(given & narrow) if view.floats(node.outputs) else given <= narrow
        else:
            readers = [reader for tensor in node.outputs for reader in view.readers(tensor)]
            is_read = any(reader.name not in reasons for reader in readers)
            leaves = bool(given & entering and results & view.returned)
            is_half = op_of(node) in PRODUCTS or bool(given & narrow) or is_read or leaves
        if is_half:
            half.add(node.name)
            narrow |= results
    for node in reversed(undecided):
        if any(r.name in half for t in view.floats(node.outputs) for r in view.readers(t)):
            half.add(node.name)
    kept = (node for node in view.nodes if node.name not in half)
    listed = tuple(Kept(n.name, op_of(n), reasons.get(n.name, NEIGHBOURS)) for n in kept)
    return Choice(view.structure, listed, tuple(sorted(masks)), half_io)


def _asked_for(view: View, patterns: Sequence[str]) -> Reasons:
    names = [_names_of(view, node) for node in view.nodes] if patterns else []
    for pattern in patterns:
        matching = [
            node
            for node, own in zip(view.nodes, names, strict=True)
            if any(name == pattern or fnmatchcase(name, pattern) for name in own)
        ]
        if not matching:
            close = suggest(pattern, dict.fromkeys(name for own in names for name in own))
            raise InputError(
                f"--keep-fp32 {pattern!r} matches no float node, by its name, its operator or an "
                "output's name.",
                close if close.startswith("Did") else "Use * for any text.",
            )
        yield from ((node, f"--keep-fp32 {pattern}") for node in matching)


def _names_of(view: View, node: Node) -> list[str]:
    names = [node.name, node.op, *(tensor.name for tensor in node.outputs)]
    if (source := view.origins.get(node.name)) is not None:
        names += [source.name, source.op_type, *source.output]
    return names

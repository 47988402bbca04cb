"""Put what was found into the report, in words."""

from collections.abc import Mapping, Sequence

import onnx

from trtgraft.core.report import Diagnosis, Report
from trtgraft.diagnose.locate import CURES, Location
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.report.tables import figure

_MOST_LISTED = 10


def listed(nodes: Sequence[onnx.NodeProto]) -> str:
    names = [f"{node.op_type} {node.name!r}" for node in nodes[:_MOST_LISTED]]
    return ", ".join(names) + f" and {len(nodes) - len(names)} more" * (len(nodes) > len(names))


def diagnosis(
    kind: str, nodes: Sequence[onnx.NodeProto], first_divergent: str | None = None
) -> Diagnosis:
    node, op = (nodes[0].name, nodes[0].op_type) if len(nodes) == 1 else (None, None)
    return Diagnosis(kind, node, op, tuple(node.name for node in nodes), first_divergent)


def tell_location(report: Report, location: Location, wiring: Wiring) -> None:
    finding = location.finding
    data = {*wiring.data_tensors(), *wiring.outputs}
    region = [wiring.nodes[index] for index in finding.nodes]
    nodes = [node for node in region if not data.isdisjoint(node.output)] or region
    kind = "faulty" if finding.fault else "amplified"
    report.diagnosis = diagnosis(kind, nodes, finding.first_divergent)
    if finding.first_divergent:
        report.details["first tensor to diverge"] = finding.first_divergent
    if fault := finding.fault:
        how = fault.note if fault.max_error is None else f"it is off by {figure(fault.max_error)}"
        how += f", where {figure(fault.limit)} is allowed" * (fault.max_error is not None)
        report.details["faulty tensor"] = f"{fault.output}: given the run's own inputs, {how}"
        among = f"the fault is among {len(nodes)} nodes: {listed(nodes)}"
        report.summary = f"{listed(nodes)} is at fault" if len(nodes) == 1 else among
    elif finding.amplified:
        report.summary = (
            f"no node is at fault: {listed(nodes)} amplifies the rounding error of its inputs "
            f"{finding.amplified[1]:.3g} times"
        )
    else:
        report.summary = "no node is at fault: rounding error builds up to more than the limit"
    if not finding.fault:
        stricter = "try --precision fp32, or " * (report.precision != "fp32")
        report.hints.append(f"{stricter}set a limit that suits the output, such as --limit snr=40")
    _tell_caveats(report, location, nodes)


def _tell_caveats(report: Report, location: Location, nodes: Sequence[onnx.NodeProto]) -> None:
    names = {node.name for node in nodes}
    for d in report.decisions:
        if d.node in names and d.action != "kept":
            report.details[f"rule for {d.node}"] = f"{d.rule}: {d.why}"
    if others := location.finding.other_faults:
        report.details["also wrong for their inputs"] = ", ".join(others[:_MOST_LISTED])
    for tensor, effect in location.unshown.items():
        fusion = ", so the nodes around it go wrong only when they are fused" * (effect == CURES)
        report.warn(f"Making {tensor!r} an output {effect}{fusion}.")
    if not location.complete:
        report.warn("The search was cut short. Raise --max-builds or --timeout to narrow it.")


def tell_shrunk(
    report: Report, nodes: Sequence[onnx.NodeProto], total: int, origins: Mapping[str, str]
) -> None:
    report.diagnosis = diagnosis("unbuildable", nodes)
    for node in (node for node in nodes[:_MOST_LISTED] if node.name in origins):
        report.details[f"node {node.name}"] = f"stands in for the model's {origins[node.name]!r}"
    found = f"{len(nodes)} of its {total} nodes fail in the same way"
    found = found if len(nodes) < total else "no smaller part was found to fail in the same way"
    report.summary = f"the model does not build; {found}: {listed(nodes)}"

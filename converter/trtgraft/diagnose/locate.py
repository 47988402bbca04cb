"""Find the node behind a wrong output, by making tensors outputs and running again.

Showing every tensor at once usually settles it in one build. But showing a tensor stops the fusion
around it, which may cure the fault or break the build. Then the tensors are split in halves, and
those that do neither are kept, until only the few that cannot be shown hide anything.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import Error
from trtgraft.core.progress import announce
from trtgraft.diagnose.evidence import Examiner, Finding
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.validate.oracle import OracleError

CURES, BREAKS = "cures the fault", "breaks the build"

Tracer = Callable[[onnx.ModelProto], Feeds]  # makes a variant of the subject, and runs it


@dataclass(frozen=True)
class Location:
    """The result of the search: the finding, and what limited it."""

    finding: Finding
    unshown: dict[str, str]  # by tensor, what making it an output does
    complete: bool  # False if the budget ran out first


def locate(
    examiner: Examiner,
    subject: onnx.ModelProto,
    outputs: Feeds,
    trace_of: Tracer,
    trace_on_cpu: Tracer,
    has_budget: Callable[[], bool] = lambda: True,
) -> Location:
    """Search `subject`, the graph that gave the wrong `outputs`. Tensors are matched by name."""
    ours, theirs = Wiring(subject), examiner.wiring
    shared = set(ours.data_tensors()) - set(ours.outputs)
    behind = set(theirs.behind(examiner.wrong_outputs(outputs)))
    candidates = [n for n in theirs.data_tensors() if n in shared and theirs.producer[n] in behind]
    with suppress(Error, OracleError):
        harmless = examiner.harmless(trace_on_cpu(ours.showing(candidates)))
        candidates = [name for name in candidates if name not in harmless]
    shown: list[str] = []
    unshown: dict[str, str] = {}
    finding, suspects, pending = None, set(candidates), [candidates]
    while pending := [kept for group in pending if (kept := [n for n in group if n in suspects])]:
        if not has_budget():
            break
        group = pending.pop()
        announce("looking inside the model", f"{len(shown) + len(group)} tensors")
        try:
            trace = trace_of(ours.showing([*shown, *group]))
            obstacle = None if examiner.wrong_outputs(trace) else CURES
        except (Error, OracleError):
            obstacle = BREAKS
        if obstacle is None:
            shown += group
            finding = examiner.examine(trace)
            if finding.fault:
                suspects = {n for index in finding.nodes for n in theirs.nodes[index].output}
        elif len(group) == 1:
            unshown[group[0]] = obstacle
        else:
            pending += [group[len(group) // 2 :], group[: len(group) // 2]]
    return Location(finding or examiner.examine(outputs), unshown, complete=not pending)

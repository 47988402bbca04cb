"""Declare the types of foreign nodes' results, which only running the model reveals."""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.ort import is_unknown_operator
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.protos import STANDARD_DOMAINS


def with_foreign_types(
    model: onnx.ModelProto,
    observe: Callable[[onnx.ModelProto], Sequence[Feeds] | None],
    skipped: Collection[str] = (),
) -> onnx.ModelProto | None:
    """Return an annotated copy, or None if nothing is learnt. `skipped` names operators."""
    declared = {info.name for info in (*model.graph.value_info, *model.graph.output)}
    names = [
        name
        for node in model.graph.node
        if node.domain not in STANDARD_DOMAINS or is_unknown_operator(node)
        if f"{node.domain}.{node.op_type}".lstrip(".") not in skipped
        for name in node.output
        if name and name not in declared
    ]
    if not names or not (runs := observe(computing(model, names))):
        return None
    typed = deepcopy(model)
    for name, value in runs[0].items():
        if isinstance(value, np.ndarray):
            kind = Fact.of_array(value).rank_only().type_proto()
            typed.graph.value_info.add(name=name, type=kind)
    return typed

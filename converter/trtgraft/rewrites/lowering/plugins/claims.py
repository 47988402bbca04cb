"""Compare a user's plugin with the node that it replaces.

In the rewritten graph that node stands in for the plugin, so level `graph` cannot tell them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from trtgraft.core.arrays import Array, is_float
from trtgraft.core.errors import ConversionError, InputError, with_users_line
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.protos import STANDARD_DOMAINS
from trtgraft.rewrites.context import Context
from trtgraft_plugins import Plugin

_RTOL = {2: 2e-2, 4: 1e-4, 8: 1e-4}  # by the size of the float type


@dataclass(frozen=True)
class Claim:
    """A user's plugin, and the node whose result it claims to compute."""

    node: onnx.NodeProto
    plugin: Plugin
    is_nested: bool


def check_claims(context: Context, model: onnx.ModelProto, claims: Sequence[Claim]) -> None:
    for claim in claims:
        node, inputs = claim.node, [name for name in claim.node.input if name]
        seen = not claim.is_nested and node.domain in STANDARD_DOMAINS
        runs = seen and context.settings.observe(computing(model, [*inputs, node.output[0]]))
        label = f"The plugin {claim.plugin.op_type} for {node.op_type} {node.name!r}"
        if not runs:
            context.warnings.append(f"{label} was not compared with that node on the CPU.")
        for run in runs or ():
            try:
                (got,) = claim.plugin.reference(*(run[name] for name in inputs))
            except Exception as problem:  # the user's code
                raise InputError(
                    f"{label} failed in `reference`: {with_users_line(problem)}."
                ) from None
            if fault := _difference(np.asarray(got), run[node.output[0]]):
                raise ConversionError(f"{label} gives {fault}.", "Mend the plugin, or the rewrite.")


def _difference(got: Array, want: Array) -> str | None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}"
    if not is_float(want.dtype):
        return None if np.array_equal(got, want) else "other values"
    ours, theirs = got.astype(np.float64), want.astype(np.float64)
    signal = np.max(np.abs(theirs), where=np.isfinite(theirs), initial=0.0)
    limit = _RTOL.get(want.dtype.itemsize, 0.0) * signal
    return None if np.allclose(ours, theirs, 0, limit, equal_nan=True) else "other values"

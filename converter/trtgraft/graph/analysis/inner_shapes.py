"""Find the range of shapes of tensors inside a graph, by inference or else by sample runs."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import SIZED_BY_DATA
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.protos import reads_of

# Gives a model's outputs for each set of inputs, of which the first has the opt shapes.
Observe = Callable[[onnx.ModelProto], Sequence[Feeds] | None]

HEADROOM = 4  # A size computed from data may be this many times the largest seen.
# CumSum is listed because the lowered forms of these operators compute their sizes with it.
_MAY_VARY = SIZED_BY_DATA | {"CumSum", "Loop"}
_RANK_VARIES = (
    "The rank of {!r} depends on the input, and an engine's tensor has one rank. "
    "Fix the dimension that decides it, with --dim or --shapes."
)


def measure(
    model: onnx.ModelProto,
    runnable: onnx.ModelProto,
    examples: Sequence[Mapping[str, Fact]],
    observe: Observe,
    names: Sequence[str],
    most: int = 0,
) -> list[Facts]:
    """Return the facts at the min, opt and max shapes. `runnable` has the tensors of `model`.

    A size that is computed from data has room for at least `most`.
    """
    estimates = [infer(model, example) for example in examples]
    looped = _after(model, {"Loop"})  # an example takes a loop's state to keep its first shape
    unknown = [n for n in names if n in looped or any(f[n].static_shape is None for f in estimates)]
    for name in names:
        if len({len(f[name].shape or ()) for f in estimates if f[name].shape is not None}) > 1:
            raise ConversionError(_RANK_VARIES.format(name))
    made = {name for node in runnable.graph.node for name in node.output}
    unknown = [name for name in unknown if name in made]
    runs = observe(computing(runnable, unknown)) if unknown else None
    if not runs:
        return estimates
    known, varying = infer(model), _after(model, _MAY_VARY)
    for name in (name for name in unknown if isinstance(runs[0][name], np.ndarray)):
        if len({run[name].ndim for run in runs}) > 1:
            raise ConversionError(_RANK_VARIES.format(name))
        shapes = np.array([run[name].shape for run in runs], np.int64).reshape(len(runs), -1)
        low, usual, high = (s.tolist() for s in (shapes.min(axis=0), shapes[0], shapes.max(axis=0)))
        fixed = known[name].shape or (None,) * len(low)
        for axis in (a for a, size in enumerate(fixed) if size is None and name in varying):
            low[axis], high[axis] = 0, max(HEADROOM * high[axis], HEADROOM, most)
        for facts, shape in zip(estimates, (low, usual, high), strict=True):
            facts[name] = Fact(runs[0][name].dtype, tuple(shape))
    return estimates


def _after(model: onnx.ModelProto, ops: Collection[str]) -> set[str]:
    later: set[str] = set()
    for node in model.graph.node:
        if node.op_type in ops or not later.isdisjoint(reads_of(node)):
            later.update(node.output)
    return later

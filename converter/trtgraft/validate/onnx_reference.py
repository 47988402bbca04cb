"""Run a graph that ONNX Runtime cannot in onnx.reference, replacing its faulty operators."""

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_cast import cast_to

from trtgraft.core.arrays import Array, is_float
from trtgraft.graph.opsets.versions import is_redefined
from trtgraft.graph.ort import evaluate
from trtgraft.graph.protos import all_nodes, numpy_type, onnx_type, opset_of
from trtgraft.validate.numpy_operators import numpy_operator
from trtgraft.validate.ort_faults import with_explicit_pads

# In some release, onnx.reference lacks these, or errs in a `ceil_mode` window, a negative pad,
# the order of first occurrences or a sum of halves.
_BETTER_IN_ORT = (
    *("AveragePool", "GlobalLpPool", "LpPool", "MaxPool"),
    *("Pad", "ReduceLogSumExp", "Unique"),
)
_ORT_HAS_THEM_AT = 21
_SHORT_INTEGERS = {"int2", "uint2", "int4", "uint4"}


def stand_in(model: onnx.ModelProto) -> Any:
    opset = opset_of(model)
    is_too_new = opset > onnx.defs.onnx_opset_version()
    if is_too_new and any(is_redefined(node.op_type, opset) for node in all_nodes(model.graph)):
        raise ValueError(f"onnx {onnx.__version__} does not know opset {opset}; upgrade onnx")
    borrowed = [type(op, (_FromOrt,), {}) for op in _BETTER_IN_ORT]
    foreign = {(n.op_type, n.domain) for n in all_nodes(model.graph) if numpy_operator(n)}
    supplied = [type(op, (_FromNumpy,), {"op_domain": domain}) for op, domain in foreign]
    return ReferenceEvaluator(model, new_ops=[Cast, CastLike, Loop, *borrowed, *supplied])


# onnx.reference finds an operator by the name of its class.
class Loop(OpRun):
    """ONNX's Loop. The stock one reads a missing condition as false, and stacks only vectors."""

    body: Any
    _run_body: Any

    def need_context(self) -> bool:
        return True

    def _run(self, count: Any = None, go: Any = None, *states: Any, **given: Any) -> Any:
        go = np.array(True) if go is None else go
        rows: list[list[Array]] = []
        while go and (count is None or len(rows) < count):
            arguments = (np.array(len(rows), np.int64), go, *states)
            feeds = given["context"] | dict(zip(self.body.input_names, arguments, strict=True))
            go, *results = self._run_body(feeds, attributes=given.get("attributes"))
            states = tuple(results[: len(states)])
            rows.append(results[len(states) :])
        scans = range(len(self.onnx_node.output) - len(states))
        return (*states, *(np.stack([row[index] for row in rows]) for index in scans))


class Cast(OpRun):
    """ONNX's Cast, which wraps floats beyond a short integer's range as ONNX Runtime does."""

    def _run(self, x: Array, to: Any, **rounding: Any) -> Any:
        return (_cast(x, numpy_type(to), **rounding),)


class CastLike(OpRun):
    """ONNX's CastLike, with the same wrapping."""

    def _run(self, x: Array, like: Array, **rounding: Any) -> Any:
        return (_cast(x, like.dtype, **rounding),)


def _cast(x: Array, dtype: Any, saturate: bool = True, round_mode: str = "up") -> Any:
    if is_float(x.dtype) and dtype.name in _SHORT_INTEGERS:
        x = x.astype(np.float64).astype(np.int64)
    return cast_to(x, onnx_type(dtype), saturate, round_mode)  # type: ignore[arg-type]


class _FromNumpy(OpRun):
    """An operator that a rule or a plugin computes, inside a loop or a branch."""

    def _run(self, *inputs: Any, **_: Any) -> Any:
        operator = numpy_operator(self.onnx_node)
        assert operator
        return tuple(map(np.asarray, operator(*inputs)))[: len(self.onnx_node.output)]


class _FromOrt(OpRun):
    """An operator that runs in ONNX Runtime where it can, with half types widened to float32."""

    def _run(self, *inputs: Any, **_: Any) -> Any:
        node = with_explicit_pads(self.onnx_node, inputs[0].shape)
        opsets = self.run_params["opsets"]
        dtype = inputs[0].dtype
        is_half = is_float(dtype) and dtype.itemsize == 2
        wide = [
            x.astype(np.float32) if is_half and x.dtype == dtype else np.asarray(x)
            for x in inputs
            if x is not None
        ]
        results = evaluate(node, wide, min(opsets[""], _ORT_HAS_THEM_AT))
        if results is None:
            feeds = dict(zip(node.input, inputs, strict=True))
            return tuple(ReferenceEvaluator(node, opsets).run(None, feeds))
        narrow = (y.astype(dtype) if is_float(y.dtype) else y for y in results)
        return tuple(next(narrow) if name else np.empty(0) for name in node.output)

"""Other equally valid runs of the reference, which show how much of its result is rounding."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.arrays import Array, Feeds, is_float
from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.builder import Builder, Replacement, Value
from trtgraft.graph.formulas.widen import Widener
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.opsets.upgrade import upgraded
from trtgraft.graph.ort import has_kernel
from trtgraft.graph.protos import opset_of
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, has_subgraphs, op_of
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.upstream import MATRIX_OPS

FLOAT64 = "a float64 run"

# Their last bits depend on the order of a sum, or on a library's approximation.
_INEXACT_OPS = frozenset(
    {*MATRIX_OPS, "LayerNormalization", "ReduceMean", "ReduceSum", "Softmax", "Softplus"}
    | {"Cos", "Erf", "Exp", "Gelu", "Log", "Sigmoid", "Sin", "Tanh"}
)


@dataclass(frozen=True)
class _Variant:
    """An edited copy of the model. It counts only if raising its opset changed no result, since
    the rewrites raise the opset in the same way, and a fault there would excuse itself."""

    edited: Oracle
    only_raised: Oracle | None
    reference: Oracle

    def run(self, feeds: Feeds) -> Feeds:
        if self.only_raised:
            try:
                np.testing.assert_equal(self.only_raised.run(feeds), self.reference.run(feeds))
            except AssertionError:
                raise OracleError("the model's results change with its opset") from None
        return self.edited.run(feeds)


class RoundingProbe:
    """Runs the reference with its arithmetic rounded in other ways."""

    def __init__(self, model: onnx.ModelProto, folder: Path, reference: Oracle) -> None:
        self._model = model
        self._folder = folder
        self._reference = reference
        self._raised: dict[int, Oracle] = {}  # by opset

    def other_runs(self, feeds: Feeds) -> dict[str, Feeds]:
        """Return each method's outputs. A float64 run is enough if every node has a kernel."""
        runs = {}
        with suppress(OracleError):
            variant, complete = self._float64
            runs[FLOAT64] = variant.run(feeds)
            if complete:
                return runs
        with suppress(OracleError):
            runs["a run with graph optimisations"] = self._optimised.run(feeds)
        with suppress(OracleError):
            nudged = {name: _nudge(array) for name, array in feeds.items()}
            runs["inputs moved by one rounding"] = self._reference.run(nudged)
        with suppress(OracleError):
            runs["inexact results moved by two roundings"] = self._coarse.run(feeds)
        return runs

    def tf32_run(self, feeds: Feeds) -> Feeds | None:
        """Run the model with its matrix operands rounded to TF32."""
        with suppress(OracleError):
            return self._tf32.run(feeds)
        return None

    def _variant(self, edited: onnx.ModelProto) -> _Variant:
        oracle, opset = Oracle(edited, self._folder), opset_of(edited)
        if opset != opset_of(self._model) and opset not in self._raised:
            self._raised[opset] = Oracle(upgraded(self._model, self._folder, opset), self._folder)
        return _Variant(oracle, self._raised.get(opset), self._reference)

    @cached_property
    def _tf32(self) -> _Variant:
        return self._variant(edit(self._model, self._folder, _in_tf32))

    @cached_property
    def _coarse(self) -> _Variant:
        return self._variant(edit(self._model, self._folder, _with_coarse_results))

    @cached_property
    def _optimised(self) -> Oracle:
        return Oracle(self._model, self._folder, optimise=True)

    @cached_property
    def _float64(self) -> tuple[_Variant, bool]:
        model, complete = edit(self._model, self._folder, _in_float64)
        return self._variant(model), complete


def _in_float64(surgery: Surgery) -> tuple[onnx.ModelProto, bool]:
    widener, missed = Widener(np.float64), []

    def widen(b: Builder) -> Replacement:
        node = b.node
        dtypes = [surgery.fact(tensor).dtype for tensor in node.inputs]
        known = [dtype for dtype in dtypes if dtype is not None]
        if not any(is_float(dtype) and dtype.itemsize < 8 for dtype in known):
            return None
        wide = [np.dtype(np.float64) if is_float(dtype) else dtype for dtype in known]
        if (
            len(node.outputs) == 1
            and len(known) == len(dtypes)
            and op_of(node) == node.op
            and not has_subgraphs(node)
            and has_kernel(surgery.proto_of(node), wide, surgery.opset)
        ):
            return widener.recompute(b)
        if op_of(node) not in MOVERS:
            missed.append(node.name)
        return None

    replace_nodes(surgery, widen)
    return surgery.export(), not missed


def _shortened(x: Value, bits: int) -> Value:
    """Round to so many significant bits, by Veltkamp's split."""
    b, split = x.builder, x * (2.0 ** (24 - bits) + 1)
    return b.Where(b.Abs(x) < 1e30, split - (split - x), x)


def _with_coarse_results(surgery: Surgery) -> onnx.ModelProto:
    """Perturb the inexact operators, for a model whose inputs, such as tokens, cannot be moved."""

    def round_result(b: Builder) -> Replacement:
        node = b.node
        if op_of(node) not in _INEXACT_OPS or len(node.outputs) > 1:
            return None
        return _shortened(b.repeat(*b.inputs()), 22) if b.input(0).dtype == np.float32 else None

    replace_nodes(surgery, round_result)
    return surgery.export()


def _in_tf32(surgery: Surgery) -> onnx.ModelProto:
    def round_operands(b: Builder) -> Replacement:
        if op_of(b.node) not in MATRIX_OPS or b.input(0).dtype != np.float32:
            return None
        operands = [b.value(tensor) for tensor in b.node.inputs if tensor.name]
        return b.repeat(*(_shortened(x, 11) for x in operands[:2]), *operands[2:])

    replace_nodes(surgery, round_operands)
    return surgery.export()


def _nudge(array: Array) -> Array:
    """Move each value by one rounding. Whole numbers stay, since they are masks and counts."""
    if array.dtype not in (np.float32, np.float64):
        return array
    signs = np.random.default_rng(0).choice([-1, 1], array.shape)
    moved = (array * (1 + signs * 2.0**-23)).astype(array.dtype)
    return np.where(array == np.round(array), array, moved)

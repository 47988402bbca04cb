"""Write INT8 or FP8 into a graph that has been cast to FP16, in the form that TensorRT fuses.

    MatMul(x, w)  ->  MatMul(Dequantize(Quantize(x, s), s), Dequantize(codes of w, scales of w))

Codes are symmetric. The weights' scales follow from the weights, so a recipe holds only those of
the inputs. Such a layer is written in FP32, between Casts, since with FP16 scales TensorRT-RTX 1.6
gives infinities. A layer whose input is not quantised stays in FP16.
"""

import hashlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx.helper import make_node

from trtgraft.core.arrays import Array
from trtgraft.core.errors import InputError
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder
from trtgraft.graph.io import weights
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.opsets.versions import OpsetTooOldError
from trtgraft.graph.surgery import Node, Surgery, Tensor, past_identities, producer
from trtgraft.rewrites.precision.half import at_opset
from trtgraft.rewrites.precision.layers import Layer, layers_of
from trtgraft.rewrites.program import Program, Settings

_CODE_TYPES = {"int8": np.dtype(np.int8), "fp8": np.dtype(ml_dtypes.float8_e4m3fn)}
_LARGEST_CODE = {"int8": 127.0, "fp8": 448.0}
# FP8's steps are relative, so it loses nothing by leaving room for inputs that go further.
_INPUT_HEADROOM = {"int8": 1.0, "fp8": 2.0}
_FLOAT16 = onnx.TensorProto.FLOAT16
_HALF_SCALES_OPSET, _FP8_IR_VERSION = 19, 9


def raise_opset_for_half_scales(program: Program, settings: Settings) -> Program | None:
    """Raises the opset to 19, the first in which a DequantizeLinear gives FP16."""
    return at_opset(program, _HALF_SCALES_OPSET)


def input_scale(peak: float, precision: str) -> float:
    """Return the scale for a layer's input whose magnitude is to be kept up to `peak`."""
    return float(_scales(np.array(peak * _INPUT_HEADROOM[precision]), precision))


def quantise_layers(program: Program, settings: Settings) -> Program | None:
    """Quantises to INT8 or FP8 the layers that the recipe names."""
    precision, plan = settings.recipe.precision, settings.recipe.quantisation
    if precision not in _CODE_TYPES or not plan or plan.scales is None or not plan.layers:
        return None
    scales, chosen = dict(plan.scales), set(plan.layers)

    def change(surgery: Surgery) -> Program:
        if surgery.opset < _HALF_SCALES_OPSET:
            raise OpsetTooOldError(_HALF_SCALES_OPSET)
        able = (each for each in layers_of(surgery) if not each.obstacle(precision, program.target))
        layers = {each.node.name: each for each in able if each.node.name in chosen}
        if layers.keys() != chosen or not all(map(_is_sound, scales.values())):
            raise InputError(
                "The manifest's scales do not fit this graph. They were edited, or the model's "
                "nodes, the options, or the release of trtgraft or TensorRT differ.",
                "Convert without --replay to calibrate again.",
            )
        writer, nodes = _Writer(surgery, precision), []
        for node in surgery.graph.nodes:
            layer = layers.get(node.name)
            nodes += writer.quantise(layer, scales.get(node.name)) if layer else [node]
        surgery.graph.nodes = nodes
        model = surgery.export()
        model.ir_version = max(model.ir_version, _FP8_IR_VERSION)
        return replace(program, model=model)

    return edit(program.model, program.source.folder, change)


def _is_sound(scale: float) -> bool:
    half = np.finfo(np.float16)
    return float(half.smallest_normal) <= scale <= float(half.max)


def _scales(peaks: Array, precision: str) -> Array:
    """Return FP16 scales, none of them subnormal, since a GPU may flush such a number to zero."""
    half = np.finfo(np.float16)
    scales = np.clip(peaks / _LARGEST_CODE[precision], half.smallest_normal, half.max)
    return np.asarray(scales, np.float16)


class _Writer:
    """Makes a layer's operands. Layers that share an input or weights share their pair too."""

    def __init__(self, surgery: Surgery, precision: str) -> None:
        self._surgery, self._precision, self._dtype = surgery, precision, _CODE_TYPES[precision]
        self._inputs: dict[tuple[str, float], Tensor] = {}
        self._weights: dict[tuple[str, int | None, object], Tensor] = {}
        self._one: Tensor | None = None

    def quantise(self, layer: Layer, scale: float | None) -> list[Node]:
        """Rewire the layer, which keeps its name, and return it among its new neighbours.

        With no scale, its input stays as it is.
        """
        node, b = layer.node, Builder(self._surgery, layer.node, ())
        x, w, *bias = (tensor for tensor in node.inputs if tensor.name)
        # INT8 needs a scale for each channel. FP8 does not, and its kernels take only one.
        axis = layer.output_axis if self._precision == "int8" else None
        dtype = np.float16 if scale is None else np.float32
        if (key := (past_identities(w).name, axis, dtype)) not in self._weights:
            self._weights[key] = self._dequantised_weights(b, w, axis, dtype)
        node.inputs[1] = self._weights[key]
        if scale is None:
            return [*b.nodes, node]
        node.inputs[0] = self._through_codes(b, x, scale)
        for each in bias:
            node.inputs[2] = self._widened(b, each)
        narrow, surgery = node.outputs[0], self._surgery
        fact = Fact(np.dtype(np.float32), surgery.fact(narrow).shape)
        node.outputs = [surgery.new_variable(surgery.names.fresh(f"{narrow.name}/float32"), fact)]
        cast = make_node("Cast", [], [], surgery.names.fresh(f"{node.name}/Cast"), to=_FLOAT16)
        return [*b.nodes, node, surgery.new_node(cast, [*node.outputs], [narrow])]

    def _widened(self, b: Builder, x: Tensor) -> Tensor:
        return self._emit(b, "Cast", [x], np.float32, to=onnx.TensorProto.FLOAT)

    def _through_codes(self, b: Builder, x: Tensor, scale: float) -> Tensor:
        if (key := (x.name, scale)) not in self._inputs:
            grid = [b.constant(scale, np.float32).tensor, b.constant(0, self._dtype).tensor]
            codes = self._emit(b, "QuantizeLinear", [self._widened(b, x), *grid], self._dtype)
            self._inputs[key] = self._emit(b, "DequantizeLinear", [codes, *grid], np.float32)
        return self._inputs[key]

    def _dequantised_weights(self, b: Builder, w: Tensor, axis: int | None, dtype: Any) -> Tensor:
        surgery, values = self._surgery, self._values_of(w)
        others = tuple(each for each in range(values.ndim) if each != axis)
        scales = _scales(np.abs(values).max(others, keepdims=True), self._precision)
        largest = _LARGEST_CODE[self._precision]
        steps = np.clip(values / scales, -largest, largest)
        codes = (np.rint(steps) if self._precision == "int8" else steps).astype(self._dtype)
        scales = scales.reshape(() if axis is None else -1).astype(dtype)
        parts = {"codes": codes, "scales": scales, "zeros": np.zeros(scales.shape, self._dtype)}
        operands = [
            surgery.new_constant(surgery.names.fresh(f"{w.name}/{name}"), self._stored(array))
            for name, array in parts.items()
        ]
        if self._precision == "fp8" and dtype == np.float16:
            operands[1] = self._at_run_time(b, scales)
        return self._emit(b, "DequantizeLinear", operands, dtype, axis=axis)

    def _at_run_time(self, b: Builder, scale: Array) -> Tensor:
        """Hide a scale behind a CumSum, or the builder widens FP8 weights in the plan."""
        if self._one is None:  # It is shared, since each kernel adds to the plan.
            operands = [b.constant([1], scale.dtype).tensor, b.constant(0, np.int64).tensor]
            self._one = b.squeeze(b.value(self._emit(b, "CumSum", operands, scale.dtype)), 0).tensor
        return (b.value(self._one) * b.constant(scale, scale.dtype)).tensor

    def _values_of(self, w: Tensor) -> Array:
        if transpose := producer(w, "Transpose"):
            return np.transpose(self._values_of(transpose.inputs[0]), transpose.attrs.get("perm"))
        return np.asarray(self._surgery.values_of(past_identities(w)), np.float32)

    def _stored(self, array: Array) -> onnx.TensorProto:
        """Store each array once, since a search quantises one model in many ways."""
        known = _stored_in(self._surgery.folder)
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in known:
            known[key] = weights.store(array, self._surgery.folder)
        return known[key]

    def _emit(self, b: Builder, op: str, inputs: list[Tensor], dtype: Any, **given: Any) -> Tensor:
        """Add a node by hand, since the builder would fold one that reads small constants."""
        surgery = self._surgery
        name = surgery.names.fresh(f"{b.node.name}/{op}")
        fact = Fact(np.dtype(dtype), surgery.fact(inputs[0]).shape)
        y = surgery.new_variable(surgery.names.fresh(f"{name}_output"), fact)
        b.nodes.append(surgery.new_node(make_node(op, [], [], name, **given), inputs, [y]))
        return y


@lru_cache(maxsize=1)
def _stored_in(folder: Path) -> dict[object, onnx.TensorProto]:
    return {}

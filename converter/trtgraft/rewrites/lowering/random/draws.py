"""Random operators become a seeded generator, or with `--random stock` TensorRT's fill layer.

    RandomNormalLike(x)  ->  quantile(Squares(counter, key)), from the new input trtgraft_rng

The fill layer ignores `seed`, and returns the same noise on every run.
"""

import math
from typing import Literal

import numpy as np
import onnx

from trtgraft.core.interface import RNG_INPUT, InterfaceChange
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.protos import RANDOM_OPS
from trtgraft.graph.surgery import op_of, walk
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.plugins.call import MOST_FILLED_AXES, call_plugin, dims_of
from trtgraft.rewrites.lowering.random.distributions import SeededNoise, draw, draws
from trtgraft.rewrites.lowering.random.squares import Squares, noise_state
from trtgraft_plugins import Fill

# These are nanoseconds for each value and for each call of a plugin, measured on an H200.
_NATIVE_NS, _PLUGIN_NS, _CALL_NS = 0.008, 0.002, 30000


def lower_random(context: Context) -> None:
    """Replaces random operators with the seeded generator."""

    def lower(b: Builder) -> Outcome:
        if not draws(b.node, b.surgery):
            return _inactive_dropout(b)
        context.seeded_draws.append("seed" in b.node.attrs)
        stream = context.streams[b.node.name]
        if context.settings.recipe.random == "stock":
            return draw(b, _FillLayer(b, stream, context.streams)), "fill layer, as asked"
        rank = len(b.surgery.fact(b.node.outputs[0]).shape or ())
        if rank <= MOST_FILLED_AXES and context.wants_plugin(b):
            return draw(b, _FillPlugin(b, stream)), "seeded generator, as a plugin"
        if b.node.op.startswith("Random") and (shapes := context.shapes_of(b.node.outputs[0])):
            count = math.prod(shapes[len(shapes) // 2])
            context.suggest_plugin(b.node.op, count * _NATIVE_NS / (count * _PLUGIN_NS + _CALL_NS))
        return draw(b, SeededNoise(Squares(b, stream))), "seeded generator"

    nodes = (node for node in walk(context.surgery.graph) if op_of(node).startswith("Random"))
    context.estimate(node.outputs[0] for node in nodes)
    context.apply("random", RANDOM_OPS, lower)
    if context.seeded_draws and context.settings.recipe.random == "seeded":
        context.interface_changes.append(InterfaceChange(RNG_INPUT, "added", "int64[2]"))


def _inactive_dropout(b: Builder) -> Outcome:
    """Give an inactive Dropout an all-true mask. The parser's `x == x` is false for NaN."""
    if b.surgery.opset < 12 or len(b.node.outputs) < 2 or not b.node.outputs[1].name:
        return None, ""
    true = onnx.numpy_helper.from_array(np.array([True]))
    return [b.input(0), b.ConstantOfShape(b.Shape(b.input(0)), value=true)], "not training: no-op"


class _FillPlugin:
    """Noise from the Fill plugin. Scaling stays in native layers, so it rounds as they do."""

    def __init__(self, builder: Builder, stream: int) -> None:
        self._b = builder
        self._stream = stream

    def uniform(self, shape: Value) -> Value:
        return self._fill("uniform", shape)

    def normal(self, shape: Value) -> Value:
        return self._fill("normal", shape)

    def _fill(self, operation: Literal["uniform", "normal"], shape: Value) -> Value:
        dims, inputs = dims_of(shape)

        def reference(r: Builder, state: Value, *given: Value) -> Value:
            noise = SeededNoise(Squares(r, self._stream, state))
            sizes = given[0] if given else r.constant(dims, np.int64)
            return noise.uniform(sizes) if operation == "uniform" else noise.normal(sizes)

        plugin = Fill(operation, dims=dims, stream=self._stream)
        return call_plugin(self._b, plugin, [noise_state(self._b), *inputs], reference)


class _FillLayer:
    """Noise from TensorRT's own fill layer, for `--random stock`."""

    def __init__(self, builder: Builder, stream: int, streams: dict[str, int]) -> None:
        self._b = builder
        self._stream = stream
        self._streams = streams

    def uniform(self, shape: Value) -> Value:
        # The layer can return 1.0, which the half-open range excludes.
        return self._b.Min(self._fill("RandomUniform", shape), 1 - 2.0**-24)

    def normal(self, shape: Value) -> Value:
        return self._fill("RandomNormal", shape)

    def _fill(self, op: str, shape: Value) -> Value:
        b, sizes = self._b, shape.fact.value
        if sizes is not None and not sizes.size:  # the builder fails on a scalar fill
            return b.Reshape(self._fill(op, b.constant([1], np.int64)), shape)
        if sizes is not None:
            noise = b.emit(op, shape=sizes.tolist())
        else:
            noise = b.emit(f"{op}Like", b.ConstantOfShape(shape))
        self._streams[b.nodes[-1].name] = self._stream
        return noise

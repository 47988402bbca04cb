"""The Squares counter-based generator (Widynski, 2020), in layers that TensorRT has.

docs/randomness.md defines the noise. Users store seeds, so it must never change.
"""

import numpy as np

from trtgraft.core.interface import RNG_INPUT
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Node, Surgery, Tensor, op_of
from trtgraft.rewrites.lowering.cumsum.forms import materialised
from trtgraft_plugins.fill import values

WORD = 2**32
STRIDE = values.STRIDE - 2**64  # as an int64
_REDUCING = (
    *("Reduce", "Softmax", "Normalization", "Arg", "Pool", "TopK"),
    *("MatMul", "Gemm", "Einsum", "Multinomial"),
)


class Squares:
    """The random bits of one stream. All arithmetic wraps at 64 bits."""

    def __init__(self, builder: Builder, stream: int, state: Value | None = None) -> None:
        self.b = builder
        self._stream = stream
        self._state = noise_state(builder) if state is None else state

    def bits(self, shape: Value) -> Value:
        """Return an int64 tensor of independent values in [0, 2^32)."""
        b = self.b
        seed, offset = (b.slice(self._state, 0, index, index + 1) for index in (0, 1))
        key = self._rounds(seed + self._stream, b.constant(values.KEY_OF_KEYS, np.int64)) * 2 + 1
        first = offset * STRIDE
        # Before opset 14, Reshape cannot be asked for a dimension of zero.
        exact = b.surgery.opset >= 14 or (shape.fact.value is not None and shape.fact.value.all())
        sizes = shape if exact else b.at_least(shape, 1)
        # Fusing into a reduction, the builder walks every path through the arithmetic before it,
        # and never finishes. So the bits are stored first, with a spare so that there are some.
        stored = _is_reduced_later(b.node)
        count = _volume(b, sizes) + 1 if stored else _volume(b, sizes)
        flat = self.high_word(self._rounds(b.Range(b.constant(0, np.int64), count, 1) + first, key))
        flat = b.slice(materialised(b, flat, 1), 0, 0, -1) if stored else flat
        bits = b.Reshape(flat, sizes, allowzero=1 if b.surgery.opset >= 14 else None)
        return bits if exact else b.Slice(bits, shape * 0, shape)

    def _rounds(self, counter: Value, key: Value) -> Value:
        x = y = counter * key
        z = y + key
        for addend in (y, z, y):
            x = x * x + addend
            x = x * WORD + self.high_word(x)
        return x * x + z

    def high_word(self, x: Value) -> Value:
        """Shift right by 32 as if unsigned. TensorRT has no shift, and Mod takes twice as long."""
        return self.b.Where(x < 0, (x + 1) / WORD + (WORD - 1), x / WORD)


def _is_reduced_later(node: Node) -> bool:
    pending, seen = [node], {node.name}
    for current in pending:
        if any(word in current.op for word in _REDUCING):
            return True
        readers = {r.name: r for t in current.outputs for r in t.outputs if r.name not in seen}
        seen.update(readers)
        pending += readers.values()
    return False


def noise_state(b: Builder) -> Value:
    """Return (seed, offset), with each enclosing loop's iteration folded into the offset."""
    state = b.value(_rng_input(b.surgery))
    for loop in b.enclosing:
        if (iteration := _iteration(b, loop)) is not None:
            state = state * b.constant([1, STRIDE]) + iteration * b.constant([0, 1])
    return state


def _rng_input(surgery: Surgery) -> Tensor:
    inputs = surgery.graph.inputs
    if all(tensor.name != RNG_INPUT for tensor in inputs):
        inputs.append(surgery.new_variable(RNG_INPUT, Fact(np.dtype(np.int64), (2,))))
    return next(tensor for tensor in inputs if tensor.name == RNG_INPUT)


def _volume(b: Builder, shape: Value) -> Value:
    return b.ReduceProd(b.Concat(shape, [1], axis=0), keepdims=0)


def _iteration(b: Builder, loop: Node) -> Value | None:
    if op_of(loop) == "Loop":
        return b.value(loop.attrs["body"].inputs[0])
    return _scan_counter(b, loop) if op_of(loop) == "Scan" else None


def _scan_counter(b: Builder, scan: Node) -> Value:
    """Add a state that counts a Scan's iterations, since its body is not told the number."""
    body, surgery, name = scan.attrs["body"], b.surgery, f"{scan.name}/trtgraft_iteration"
    if body.inputs[0].name != name:
        fact = Fact(np.dtype(np.int64), (1,))
        body.inputs.insert(0, surgery.new_variable(name, fact))
        step = Builder(surgery, scan, ())
        body.outputs.insert(0, (step.value(body.inputs[0]) + 1).tensor)
        body.nodes += step.nodes
        scan.inputs.insert(0, step.constant([0], np.int64).tensor)
        scan.outputs.insert(0, surgery.new_variable(f"{name}s", fact))
    return b.value(body.inputs[0])

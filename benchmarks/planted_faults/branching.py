"""A small network with real branches, which the zoo's traced models lack.

A switch, the length and the data each pick a branch, and one branch lies inside another.
"""

from pathlib import Path

import numpy as np
import onnx

NAME = "branching.text"

_WIDTH, _WEIGHTS = 32, 10
_TEXT = """<ir_version: 8, opset_import: ["" : 17]>
branching (float[batch, length, 32] x, bool refine) => (float[batch, length, 32] y)
<int64 one = {1}, int64 long = {40}, float loud = {6.0}, float zero = {0.0}> {
    a1 = MatMul(x, w0)
    a = Tanh(a1)
    b = If(refine) <
        then_branch = refined () => (float[batch, length, 32] b3) {
            b1 = MatMul(a, w1)
            b2 = Relu(b1)
            b3 = Add(a, b2)
        },
        else_branch = rough () => (float[batch, length, 32] b5) {
            b4 = MatMul(a, w2)
            b5 = Tanh(b4)
        }>
    shape = Shape(x)
    count = Gather(shape, one)
    is_long = Greater(count, long)
    c = If(is_long) <
        then_branch = gated () => (float[batch, length, 32] c3) {
            c1 = MatMul(b, w3)
            c2 = Sigmoid(c1)
            c3 = Mul(b, c2)
        },
        else_branch = attended () => (float[batch, length, 32] c8) {
            c4 = MatMul(b, w4)
            c5 = Transpose<perm = [0, 2, 1]>(b)
            c6 = MatMul(c4, c5)
            c7 = Softmax(c6)
            c8 = MatMul(c7, b)
        }>
    magnitudes = Abs(x)
    peak = ReduceMax<keepdims = 0>(magnitudes)
    is_loud = Greater(peak, loud)
    mean = ReduceMean<keepdims = 0>(x)
    is_positive = Greater(mean, zero)
    d = If(is_loud) <
        then_branch = normalised () => (float[batch, length, 32] d2) {
            d1 = Div(c, peak)
            d2 = MatMul(d1, w5)
        },
        else_branch = routed () => (float[batch, length, 32] d4) {
            d3 = MatMul(c, w6)
            d4 = If(is_positive) <
                then_branch = first_expert () => (float[batch, length, 32] d6) {
                    d5 = MatMul(d3, w7)
                    d6 = Tanh(d5)
                },
                else_branch = second_expert () => (float[batch, length, 32] d8) {
                    d7 = MatMul(d3, w8)
                    d8 = Relu(d7)
                }>
        }>
    y = MatMul(d, w9)
}"""


def export(folder: Path) -> None:
    """Write the model as the zoo would. Its samples miss branches that its unseen inputs take."""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(_TEXT)
    for number in range(_WEIGHTS):
        weight = rng.normal(0, _WIDTH**-0.5, (_WIDTH, _WIDTH)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{number}"))
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")

    def save(name: str, shape: tuple[int, int], mean: float, spread: float, refine: bool) -> None:
        x = rng.normal(mean, spread, (*shape, _WIDTH)).astype(np.float32)
        np.savez(folder / f"{name}.npz", x=x, refine=np.array(refine))

    for number, shape in enumerate([(1, 5), (2, 24), (4, 64)]):
        save(f"samples/{number}", shape, 0.3, 1, False)
    save("unseen", (3, 37), 0.3, 1, False)
    save("unseen-negative", (3, 51), -0.3, 1, True)
    save("unseen-loud", (2, 19), 0, 3, True)

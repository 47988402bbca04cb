"""Random graphs through all the rewrites, judged by ONNX Runtime alone."""

import re

import numpy as np
import onnx
import onnxruntime as ort
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import lowered, parse
from trtgraft.graph.ort import session_options

CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 last = {-1},
    int64[1] rows = {0}, int64[1] columns = {1}, int64[1] four = {4}, int64[1] two = {2},
    int64[4] order = {2, 0, 3, 0}, float half = {0.5}, float nought = {0}, float step = {1},
    float stop = {4}, int64[4] pads = {0, 1, 0, -1}, int64[2] halves = {2, 2}, bool yes = {1}"""

# Each takes float[n,4] tensors A and B to another, Y. Its own tensors start with T.
STEPS = (
    "Y = Add(A, B)",
    "T = Mul(A, B) Y = Mul(T, half)",
    "Y = Identity(A)",
    "Y = Add(A, nought)",
    "Y = Dropout(A)",
    "Y = LeakyRelu<alpha = 0.25>(A)",
    "Y = LeakyRelu<alpha = -1.5>(A)",
    "Y = CumSum(A, zero)",
    "Y = CumSum<reverse = 1>(A, last)",
    "Y = CumSum<exclusive = 1, reverse = 1>(A, zero)",
    "T = Cast<to = 11>(A) T2 = CumSum<exclusive = 1>(T, one) Y = Cast<to = 1>(T2)",
    "T = Greater(A, B) T2 = Cast<to = 7>(T) T3 = CumSum(T2, zero) Y = Cast<to = 1>(T3)",
    "T = Shape(A) T2 = ConstantOfShape<value = float[1] {2}>(T) Y = Sub(T2, B)",
    "T = Range(nought, stop, step) Y = Add(A, T)",
    "T = Shape(B) Y = Reshape(A, T)",
    "Y = Gather<axis = 1>(A, order)",
    "Y = Pad(A, pads)",
    "Y = Trilu(A)",
    "Y = Hardmax(A)",
    "Y = Shrink<lambd = 0.5, bias = 0.25>(A)",
    "T = Less(A, B) Y = Where(T, A, half)",
    "T, T2 = Split<axis = 1>(A, halves) Y = Concat<axis = 1>(T2, T)",
    "Y, T = TopK(A, four)",
    "T = ReduceSum(A, columns) Y = Sub(B, T)",
    "T = Cast<to = 5>(A) T2 = Neg(T) Y = Cast<to = 1>(T2)",
    "T = Cast<to = 6>(A) T2 = Cast<to = 6>(B) T3 = BitwiseXor(T, T2) Y = Cast<to = 1>(T3)",
    "T = SequenceConstruct(A, B) Y = SequenceAt(T, one)",
    """T = ReduceMax<keepdims = 0>(A) T2 = Greater(T, half) Y = If(T2) <
        then_branch = a () => (float[n,4] T3) { T3 = CumSum(B, one) },
        else_branch = b () => (float[n,4] T4) { T4 = LeakyRelu<alpha = 2.0>(A) }>""",
    """Y = If(yes) <then_branch = a () => (float[n,4] T3) { T3 = Identity(B) },
        else_branch = b () => (float[n,4] T4) { T4 = Neg(A) }>""",
    """Y = Loop(three, yes, A) <body = c (int64 T, bool T2, float[n,4] T3) =>
        (bool T4, float[n,4] T5) { T4 = Identity(T2) T6 = CumSum(T3, last) T5 = Sub(T6, B) }>""",
)


@st.composite
def models(draw):
    names, lines = ["x", "z"], []
    for number, step in enumerate(draw(st.lists(st.sampled_from(STEPS), min_size=1, max_size=6))):
        operands = {"A": draw(st.sampled_from(names[::-1])), "B": draw(st.sampled_from(names))}
        for letter, name in {**operands, "Y": f"y{number}", "T": f"t{number}_"}.items():
            step = re.sub(rf"\b{letter}(?=\d?\b)", name, step)
        names.append(f"y{number}")
        lines.append(step)
    outputs = dict.fromkeys([names[-1], draw(st.sampled_from(names[2:]))])
    text = (
        f"(float[n,4] x, float[n,4] z) => ({', '.join(f'float[n,4] {y}' for y in outputs)})"
        f"<{CONSTANTS}> {{ {' '.join(draw(st.permutations(lines)))} }}"
    )
    return text.replace("[n,", draw(st.sampled_from(["[n,", "[3,"])))


def run(model, feeds):
    return ort.InferenceSession(model.SerializeToString(), session_options()).run(None, feeds)


def rewritten(model, folder, asks_parser, **options):
    return lowered(model, folder, "build" if asks_parser else "graph", **options).model


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=[*HealthCheck])
@given(text=models(), seed=st.integers(0, 9), asks_parser=st.booleans())
def test_a_rewrite_keeps_the_results_and_a_second_changes_nothing(
    text, seed, asks_parser, tmp_path
):
    original, is_dynamic = parse(text, opset=18), "[n," in text
    options = {"dims": "n=1:3:5"} if is_dynamic else {}
    once = rewritten(original, tmp_path, asks_parser, **options)
    for rows in (1, 5) if is_dynamic else (3,):
        # Sums of small halves are exact in any order, so no tie can fall another way.
        x, z = np.random.default_rng(seed).integers(-4, 5, (2, rows, 4)).astype(np.float32) / 2
        feeds = {"x": x, "z": z}
        for got, want in zip(run(once, feeds), run(original, feeds), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)
    if asks_parser:
        twice = rewritten(once, tmp_path, asks_parser, **options)
        assert onnx.printer.to_text(twice) == onnx.printer.to_text(once)

"""The passes for speed must give the same values, and must leave alone what they do not know."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.support import bench_for, parse, request_for
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import evaluate
from trtgraft.graph.protos import all_nodes

CONSTANTS = """<float root = {0.5}, float zero = {0}, float hidden = {-1e30}, int64[1] two = {2},
    int64[4] cut = {0, 0, 4, 16}, int64[5] twice = {1, 1, 2, 1, 1},
    int64[4] merged = {0, 4, -1, 16},
    int64[3] stack = {-1, 5, 16}, int64[4] unstack = {-1, 4, 16, 5}>"""
CORE = """qs = Mul(q, root)  ks = Mul(kt, root)  raw = MatMul(qs, ks)  scores = Add(bias, raw)
    p = Softmax<axis = -1>(scores)  nan = IsNaN(p)  safe = Where(nan, zero, p)
    y = MatMul(safe, v)"""
BIAS = "bias = Where(keep, zero, hidden)"
SWAP = "kt = Transpose<perm = [0, 1, 3, 2]>(k)"
PROJECT = " ".join(
    f"{n}0 = MatMul(x, w{n})  {n}1 = Add(b{n}, {n}0)  {n}2 = Reshape({n}1, cut)"
    f"  {n} = Transpose<perm = [0, 2, 1, 3]>({n}2)"
    for n in "qkv"
)
REPEAT = " ".join(
    f"{n}1 = Unsqueeze({n}0, two)  {n}2 = Expand({n}1, twice)  {n} = Reshape({n}2, merged)"
    for n in "kv"
)
SELF = f"""(float[b,s,32] x, bool[b,1,1,s] keep) => (float[b,4,s,16] y) {CONSTANTS}
    {{ {PROJECT} {SWAP} {BIAS} {CORE} }}"""
GROUPED = f"""(float[b,4,s,16] q, float[b,2,t,16] k0, float[b,2,t,16] v0, bool[b,1,s,t] keep)
    => (float[b,4,s,16] y) {CONSTANTS} {{ {REPEAT} {SWAP} {BIAS} {CORE} }}"""
CUT = " ".join(
    f"{n}2 = Reshape({n}1, cut)  {n} = Transpose<perm = [0, 2, 1, 3]>({n}2)" for n in "qkv"
)
JOINED = f"""(float[b,s,192] x, bool[b,1,1,s] keep) => (float[b,4,s,16] y) {CONSTANTS}
    {{ q1, k1, v1 = Split<axis = 2>(x) {CUT} {SWAP} {BIAS} {CORE} }}"""
STACKED = "m = Reshape(k, stack)  n = Transpose<perm = [0, 2, 1]>(m)  kt = Reshape(n, unstack)"


def evaluated(text, folder, name, level="graph", **options):
    model, rng = parse(text), np.random.default_rng(0)
    for n in "qkv" * ("wq" in text):
        for role, shape in (("w", (32, 64)), ("b", (64,))):
            values = rng.normal(0, 0.2, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, role + n))
    dims = {"b": "1:2:3", "s?": "1:3:6", "t?": "2:5:7"}
    workload, recipe, _ = request_for(model, folder, dims=dims, **options)
    bench = bench_for(workload, recipe, level, device=Device() if level == "engine" else None)
    result = evaluate(workload, replace(recipe, enabled=(name,)), bench)
    assert result.failure is None and result.verdict == "passed"
    return name in result.program.passes, [n.op_type for n in all_nodes(result.program.model.graph)]


@pytest.mark.parametrize(
    "text",
    [SELF, SELF.replace(SWAP, STACKED).replace(",s,", ",5,").replace(",s]", ",5]")],
    ids=["transposed", "stacked"],
)
def test_three_projections_become_one(text, level, tmp_path):
    applied, ops = evaluated(text, tmp_path, "pack_projections", level)
    assert applied and ops.count("MatMul") == 3


def test_a_joined_projection_is_cut_into_heads_before_it_is_split(level, tmp_path):
    applied, ops = evaluated(JOINED, tmp_path, "pack_projections", level)
    assert applied and "Split" not in ops


@pytest.mark.parametrize("mask", ["b,1,s,t", "b,1,1,t", "1,1,s,t"])
def test_shared_heads_are_not_copied(mask, level, tmp_path):
    applied, ops = evaluated(GROUPED.replace("b,1,s,t", mask), tmp_path, "group_query_heads", level)
    assert applied and ops.count("Expand") == (",s," in mask)


def test_the_keys_are_not_scaled(level, tmp_path):
    assert evaluated(GROUPED, tmp_path, "scale_queries", level)[0]


@pytest.mark.parametrize("text", [SELF, GROUPED], ids=["self", "grouped"])
def test_half_attention_becomes_the_operator(text, level, tmp_path):
    text = text.replace("-1e30", "-inf")
    applied, ops = evaluated(text, tmp_path, "fuse_attention", level, precision="fp16")
    assert applied and "Attention" in ops and "Softmax" not in ops
    assert "Unsqueeze" not in ops  # The operator shares the heads itself.


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fuse_attention", SELF),
        (
            "pack_projections",
            SELF.replace("MatMul(x, wv)", "Sin(x)  v9 = MatMul(v0, wv)").replace(
                "Add(bv, v0)", "Add(bv, v9)"
            ),
        ),
        ("pack_projections", SELF.replace("axis = -1", "axis = 2")),
        ("pack_projections", SELF.replace("Where(nan, zero", "Where(nan, root")),
        ("group_query_heads", GROUPED.replace("b,1,s,t", "b,4,s,t")),
        (
            "group_query_heads",
            GROUPED.replace("two = {2}", "two = {1}").replace("1, 1, 2, 1", "1, 2, 1, 1"),
        ),
        ("scale_queries", GROUPED.replace("Mul(kt, root)", "Identity(kt)")),
        ("pack_projections", JOINED.replace("q1, k1, v1 =", "k1, q1, v1 =")),
    ],
    ids=[
        "float32",
        "another input",
        "another axis",
        "another fill",
        "a mask for each head",
        "tiled",
        "scaled",
        "split in another order",
    ],
)
def test_other_forms_stay_as_they_are(name, text, tmp_path):
    assert not evaluated(text, tmp_path, name)[0]


def test_a_softmax_that_is_kept_in_fp32_is_not_fused(tmp_path):
    text, options = GROUPED.replace("-1e30", "-inf"), {"precision": "fp16", "keep_fp32": "Softmax"}
    assert not evaluated(text, tmp_path, "fuse_attention", **options)[0]


SPREAD = """size = Shape<start = 2, end = 3>(q)  n = Squeeze(size)
    first = Constant<value_int = 0>()  step = Constant<value_int = 1>()
    rows = Range(first, n, step)
    axes = Constant<value_ints = [0, 1, 3]>()  column = Unsqueeze(rows, axes)
    floor = Constant<value_int = {floor}>()  every = GreaterOrEqual(column, floor)  both = {both}
    unit = Constant<value_ints = [1]>()  square = Concat<axis = 0>(unit, unit, size, size)
    wide = Expand(both, square)  bias = Where(wide, zero, hidden)"""


def spread(both, floor=0):
    return SELF.replace(BIAS, SPREAD.format(both=both, floor=floor))


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_a_mask_that_repeats_for_each_query_becomes_one_row(precision, level, tmp_path):
    text = spread("And(every, keep)").replace("-1e30", "-inf")
    applied, ops = evaluated(text, tmp_path, "shrink_masks", level, precision=precision)
    assert applied and not {"Expand", "Range", "And"} & {*ops} and ops.count("Add") == 4


def test_a_mask_that_hides_nothing_is_dropped(level, tmp_path):
    applied, ops = evaluated(spread("Identity(every)"), tmp_path, "shrink_masks", level)
    assert applied and ops.count("Add") == 3  # These add the projections' biases.


@pytest.mark.parametrize(
    ("mode", "is_dropped"), [("asymmetric", True), ("tf_crop_and_resize", False)]
)
def test_a_mask_of_ones_hides_nothing_once_it_is_resized(mode, is_dropped, tmp_path):
    """The crop reaches past the edge, where it fills in zeros."""
    resized = f"""size = Shape(keep)  pair = Constant<value_ints = [1, 1, 2, 2]>()
        ones = ConstantOfShape<value = float[1] {{1}}>(pair)
        roi = Constant<value_floats = [0., 0., 0., 0., 1., 1., 1., 2.]>()
        wide = Resize<coordinate_transformation_mode = "{mode}">(ones, roi, , size)
        seen = Cast<to = 9>(wide)  bias = Where(seen, zero, hidden)"""
    applied, ops = evaluated(SELF.replace(BIAS, resized), tmp_path, "shrink_masks")
    assert (applied and ops.count("Add") == 3) == is_dropped


def test_a_mask_keeps_an_axis_along_which_it_differs(tmp_path):
    applied, ops = evaluated(spread("And(every, keep)", floor=1), tmp_path, "shrink_masks")
    assert applied and "And" in ops and "GreaterOrEqual" in ops


def test_a_mask_that_widens_the_scores_only_between_the_corners_stays(tmp_path):
    text = """(float[s,4] x, float[s2,4] like) => (float[n,4] y) { size = Shape(like)
        bias = ConstantOfShape(size)  scores = Add(x, bias)  y = Softmax(scores) }"""
    workload, recipe, _ = request_for(text, tmp_path, dims="s=1:4:8,s2=1:4:8")
    bench = bench_for(workload, recipe, "graph", validates=False)
    result = evaluate(workload, replace(recipe, enabled=("shrink_masks",)), bench)
    assert "shrink_masks" not in result.program.passes


def test_a_mask_that_widens_the_scores_stays(tmp_path):
    text = """(float[1,t] x, bool[1,t] keep, float[s,t] like) => (float[s,t] y)
        <float zero = {0}, float hidden = {-9}> { size = Shape(like)  wide = Expand(keep, size)
        bias = Where(wide, zero, hidden)  scores = Add(x, bias)  y = Softmax(scores) }"""
    assert not evaluated(
        text.replace("[1,t] x", "[b,1,t] x").replace("[s,t] y", "[b,s,t] y"),
        tmp_path,
        "shrink_masks",
    )[0]

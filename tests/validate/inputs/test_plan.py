"""Faults that only some inputs show are caught, and evidence that is missing is said to be."""

import numpy as np
import pytest

from tests.support import convert, parse, workload_for
from trtgraft.core.errors import InputError
from trtgraft.report.html import to_html
from trtgraft.report.junit import to_junit
from trtgraft.report.markdown import to_markdown
from trtgraft.report.summary import summarise


def verdict_for(text, wrong, tmp_path, **options):
    """Judge, in the engine's place, the model with one piece of its text replaced."""
    assert wrong[0] in text
    workload = workload_for(text, tmp_path, **options)
    faulty = workload_for(text.replace(*wrong), tmp_path, **options).loaded_reference.oracle
    checks = workload.validator.check("graph", faulty.run, "fp32").checks
    assert not workload.plan.coverage.gaps
    return {o.verdict for check in checks for o in check.outputs}


def branching(inputs, condition, constants="", rare="Tanh(x)"):
    return f"""(float[n] x{inputs}) => (float[n] y) <float unused = {{0}}{constants}> {{
        {condition}
        y = If(c) <then_branch = t () => (a) {{ a = {rare} }},
                   else_branch = e () => (b) {{ b = Relu(x) }}> }}"""


PEAK, SIZE = "m = ReduceMax<keepdims = 0>(x)", "m = Size(x)"
CONDITIONS = {
    "large values": ("", f"{PEAK} c = Greater(m, k)", ", float k = {5}"),
    "very large values": ("", f"{PEAK} c = Greater(m, k)", ", float k = {40000}"),
    "negative values": ("", f"{PEAK} c = Less(m, k)", ", float k = {-3}"),
    "silence": ("", f"{PEAK} c = Equal(m, k)", ", float k = {0}"),
    "a switch": (", bool c", "", ""),
    "a selector": (", int64 rate", "c = Equal(rate, k)", ", int64 k = {16000}"),
    "two selectors": (
        ", int64 i, int64 j",
        "p = Equal(i, k) q = Equal(j, l) c = And(p, q)",
        ", int64 k = {300}, int64 l = {700}",
    ),
    "one size": ("", f"{SIZE} c = Equal(m, k)", ", int64 k = {77}"),
    "a remainder": (
        "",
        f"{SIZE} r = Mod(m, l) c = Equal(r, k)",
        ", int64 k = {12}, int64 l = {13}",
    ),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_fault_in_a_rare_branch_is_caught(condition, tmp_path):
    text = branching(*CONDITIONS[condition])
    assert "failed" in verdict_for(text, ("Tanh", "Exp"), tmp_path, dims="n=8:20:200")


def test_a_branch_for_a_negative_mean_is_checked_on_positive_values_too(tmp_path):
    text = branching("", "m = ReduceMean<keepdims = 0>(x) c = Less(m, unused)", rare="Neg(x)")
    sample = {"x": np.array([3, 2, -1, 4], np.float32)}
    assert "failed" in verdict_for(text, ("Neg", "Abs"), tmp_path, inputs=sample)


@pytest.mark.parametrize(
    "holder",
    [
        """y = Loop(three, "", x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w)
            {{ on = Identity(go) {} }}>""",
        """rows = Unsqueeze(x, zero) y = Scan(x, rows) <num_scan_inputs = 1,
            body = b (float[4] v, float[4] row) => (float[4] w) {{ {} }}>""",
    ],
)
def test_a_branch_inside_a_loop_is_reached(holder, tmp_path):
    inner = """m = ReduceMax<keepdims = 0>(v) c = Greater(m, k)
        w = If(c) <then_branch = t () => (p) { p = Tanh(v) },
                   else_branch = e () => (q) { q = Relu(v) }>"""
    text = f"""(float[4] x) => (float[4] y) <float k = {{5}}, int64 three = {{3}},
        int64[1] zero = {{0}}> {{ {holder.format(inner)} }}"""
    assert "failed" in verdict_for(text, ("Tanh", "Exp"), tmp_path)


def test_a_branch_that_never_ran_is_inconclusive_in_every_format(tmp_path):
    text = branching("", f"{PEAK} s = Sin(m) c = Equal(s, k)", ", float k = {0.123456}")
    report = convert(text, tmp_path, dims="n=1:2:4").report
    assert (report.exit_status, report.passed) == (5, False)
    assert "runs the then branch of If" in summarise(report)
    for page in (to_html(report), to_junit(report), to_markdown(report)):
        assert "the then branch of If" in page and "every size from 1 to 4" in page


@pytest.mark.parametrize(
    "text",
    [
        branching("", f"{SIZE} c = Greater(m, k)", ", int64 k = {1000}"),
        branching(", bool flag", f"{SIZE} p = Greater(m, k) c = And(p, flag)", ", int64 k = {99}"),
        branching(
            "", "i = NonZero(x) m = Size(i) c = Equal(m, k)", ", int64 k = {0}", "Identity(x)"
        ),
        branching(
            ", int64 rate",
            "c = Equal(rate, k)",
            ", int64 k = {8000}, int64[1] s = {9}",
            "Reshape(x, s)",
        ),
    ],
    ids=["outside the profile", "a switch and a size", "a guard", "for other shapes"],
)
def test_a_branch_that_is_out_of_reach_is_no_gap(text, tmp_path):
    assert not workload_for(text, tmp_path, dims="n=1:2:4").plan.coverage.gaps


def test_the_search_survives_a_loop_that_never_ends(tmp_path):
    text = """(float x) => (float y, float z) <float k = {100}, float odd = {0.123456}> {
        start = Abs(x) go = Less(start, k)
        y = Loop("", go, start) <body = b (int64 i, bool on, float v) => (bool more, float w)
            { w = Add(v, v) more = Less(w, k) }>
        s = Sin(y) c = Equal(s, odd)
        z = If(c) <then_branch = t () => (p) { p = Tanh(x) },
                   else_branch = e () => (q) { q = Abs(x) }> }"""
    [gap] = workload_for(text, tmp_path).plan.coverage.gaps
    assert "then branch" in gap


@pytest.mark.parametrize(
    "body", ["m = Greater(x, k) c = Compress(x, m)", "a = Sub(x, k) c = Sqrt(a)"]
)
def test_an_output_that_is_empty_or_nan_is_filled(body, tmp_path):
    text = f"(float[100] x) => (float[?] y) <float k = {{5}}> {{ {body} y = Tanh(c) }}"
    assert "failed" in verdict_for(text, ("Tanh", "Neg"), tmp_path)


@pytest.mark.parametrize("given", [False, True], ids=["generated", "an unpadded sample"])
@pytest.mark.parametrize(
    ("name", "real"),
    [
        ("attention_mask", "r = Cast<to = 9>(attention_mask)"),
        ("valid", "r = Cast<to = 9>(valid)"),
        ("ids", "p = Equal(ids, pad) r = Not(p)"),
    ],
)
def test_a_result_that_ignores_padding_is_caught_at_batch_1(name, real, given, tmp_path):
    text = f"""(float[1,6] x, int64[1,6] {name}) => (float[1,6] y)
        <float k = {{-1e9}}, int64 pad = {{50256}}> {{ {real}
        w = Where(r, x, k) y = Softmax(w) }}"""
    options = {"inputs": {"x": np.ones((1, 6)), name: np.ones((1, 6))}} if given else {}
    assert "failed" in verdict_for(text, ("Where(r, x, k)", "Identity(x)"), tmp_path, **options)


def test_a_fault_at_one_batch_size_between_the_samples_is_caught(tmp_path):
    text = """(float[b,3] x) => (float[b,3] y) <int64[1] bad = {99}> {
        n = Shape<end = 1>(x) c = Equal(n, bad) other = Neg(x) y = Where(c, other, x) }"""
    samples = [{"x": np.ones((batch, 3))} for batch in (1, 3, 4)]
    assert "failed" in verdict_for(text, ("99", "2"), tmp_path, inputs=samples)


def test_cases_made_from_samples_stay_valid(tmp_path):
    text = """(float[b,t] x, int64[b] sizes, int64[e] picks, int64[b,t] places) => (y, z, w, v) {
        y = Gather<axis = 1>(x, picks) z = Identity(sizes) w = Identity(places) v = Relu(x) }"""
    random = np.random.default_rng(0)
    samples = [
        {
            "x": random.uniform(50, 60, (1, t)),
            "sizes": [t],
            "picks": random.integers(t // 2, t - 2, 9),
            "places": np.arange(t)[None],
        }
        for t in (20, 40)
    ]
    plan = workload_for(text, tmp_path, inputs=samples, dims="b=1:2:3,t=4:20:90").plan
    assert len(plan.cases) > 8 and not plan.coverage.gaps
    for feeds in (case.feeds for case in plan.cases):
        batch, length = feeds["x"].shape
        assert 20 < feeds["x"].min() <= feeds["x"].max() <= 60
        assert len(np.unique(feeds["x"], axis=0)) == batch
        assert feeds["sizes"].max() == length and np.all(feeds["places"] == np.arange(length))


def test_a_rejected_corner_is_mended_or_else_missing_evidence(tmp_path):
    text = """(float[3] x, int64[n] i) => (float[n] y) <int64 k = {1000}> {
        a = Abs(i) j = Mul(a, k) y = Gather(x, j) }"""
    plan = workload_for(text, tmp_path, dims="n=1:20:50").plan
    assert [case.name for case in plan.cases[:3]] == ["min", "opt", "max"]
    text = "(float[1,1,n] x) => (y) <float[1,1,3] w = {1, 2, 3}> { y = Conv(x, w) }"
    report = convert(text, tmp_path, dims="n=1:4:8", inputs={"x": np.ones((1, 1, 4))}).report
    assert report.exit_status == 5 and "min shapes" in report.coverage.gaps[0]
    assert report.coverage.dimensions[0].sizes == (3, 4, 5, 6, 7, 8)
    with pytest.raises(InputError, match="rejects the inputs generated for 'min'"):
        convert(text, tmp_path, dims="n=1:4:8")


def test_corners_are_not_excused_because_only_the_samples_size_works(tmp_path):
    text = "(float[n] x) => (y) <int64[1] s = {64}> { y = Reshape(x, s) }"
    plan = workload_for(text, tmp_path, dims="n=1:64:100", inputs={"x": np.ones(64)}).plan
    assert len(plan.coverage.gaps) == 2


def test_a_corner_that_mixes_the_samples_sizes_is_replaced(tmp_path):
    text = """(float[a] x, float[b] w, float[c] both) => (y) {
        joined = Concat<axis = 0>(x, w) y = Add(joined, both) }"""
    samples = [
        {"x": np.ones(a), "w": np.ones(b), "both": np.ones(a + b)}
        for a, b in ((2, 30), (25, 3), (9, 9))
    ]
    coverage = workload_for(text, tmp_path, inputs=samples).plan.coverage
    assert not coverage.gaps and len(coverage.dimensions[0].sizes) > 4


@pytest.mark.parametrize("past", ["0:8:64", "1:8:64"])
@pytest.mark.parametrize("batch", ["1:2:4", "1:8:64"])
def test_a_decoder_gets_its_prefill_and_its_step_whatever_ranges_agree(batch, past, tmp_path):
    text = """(float[b,t] x, float[b,1,p] past, float[b,"p + t"] mask) => (y) <int64[1] a = {1}> {
        old = Squeeze(past, a) both = Concat<axis = 1>(old, x) y = Mul(both, mask) }"""
    plan = workload_for(text, tmp_path, dims={"b": batch, "t": "1:8:64", "p": past}).plan
    lengths = {(case.feeds["x"].shape[1], case.feeds["past"].shape[2]) for case in plan.cases}
    assert {(64, int(past[0])), (1, 64)} <= lengths
    assert plan.coverage.constraints == ("p + t = t + p",)


OPERATORS = {
    "RoiAlign": """(float[2,1,40,40] x, float[n,4] r, int64[n] i) => (y) {
        y = RoiAlign<output_height = 2, output_width = 2, spatial_scale = 0.5>(x, r, i) }""",
    "MaxRoiPool": """(float[2,1,40,40] x, float[n,5] r) => (y) {
        y = MaxRoiPool<pooled_shape = [2, 2]>(x, r) }""",
    "rotary": """(float[1,2,n,4] x, float[9,2] c, float[9,2] s, int64[1,n] p) => (y) {
        y = RotaryEmbedding(x, c, s, p) }""",
    "rotary offset": """(float[1,2,n,4] x, int64[1] p, float[12,2] c, float[12,2] s) => (y) {
        y = com.microsoft.RotaryEmbedding(x, p, c, s) }""",
    "growing cache": """(float[1,1,16] q, float[1,1,8] k, float[1,1,8] v, float[1,1,n,8] pk,
        float[1,1,n,8] pv, int32[1] last, int32 total) => (float[1,1,16] y, float[1,1,m,8] a,
        float[1,1,m,8] b) { y, a, b = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1>(q, k, v, pk, pv, last, total) }""",
    "cache in place": """(float[1,2,12,4] c, float[1,2,n,4] u, int64[1] at) => (y) {
        y = TensorScatter(c, u, at) }""",
}


@pytest.mark.parametrize("name", OPERATORS)
def test_strict_operators_get_valid_inputs_that_are_not_trivial(name, tmp_path):
    header = '<ir_version: 10, opset_import: ["" : 24, "com.microsoft" : 1]> model '
    text = header.replace("24", "21" if "Roi" in name else "24") + OPERATORS[name]
    plan = workload_for(parse(text), tmp_path, dims="n=1:4:8").plan
    assert plan.coverage.dimensions[0].sizes == tuple(range(1, 9)) and not plan.coverage.gaps
    last = (list(case.feeds.values())[1:-1] for case in plan.cases)
    assert max(array.max() for arrays in last for array in arrays) > 3


def test_nothing_is_made_from_a_sample_that_is_held_out(tmp_path):
    samples = [{"x": np.full(n, value)} for n, value in ((2, 1.5), (9, -1.5), (3, 1.5))]
    text = "(float[n] x) => (y) { y = Abs(x) }"
    cases = workload_for(text, tmp_path, inputs=samples, precision="auto").cases
    assert all((case.feeds["x"].max() < 0) == case.held_out for case in cases) and len(cases) > 3


@pytest.mark.parametrize(
    ("dtype", "cast", "has_sample"), [("float", 9, False), ("bool", 9, True), ("int64", 1, True)]
)
def test_a_mask_is_padded_whatever_its_name(dtype, cast, has_sample, tmp_path):
    masking = "Where(k, x, low)" if cast == 9 else "Mul(x, k)"
    text = f"""(float[1,n] x, {dtype}[1,n] keep) => (float[1,n] y) <float low = {{-1e9}}> {{
        k = Cast<to = {cast}>(keep) w = {masking} y = Softmax(w) }}"""
    sample = {"x": np.arange(8.0)[None] / 4, "keep": np.ones((1, 8), bool)}
    options = {"dims": "n=1:8:64", **({"inputs": sample} if has_sample else {})}
    assert "failed" in verdict_for(text, (masking, "Identity(x)"), tmp_path, **options)


def test_cases_that_pass_a_bound_do_not_count_as_checked(tmp_path):
    text = "(float[n] x) => (int64[1,m] i) { i = NonZero(x) }"
    report = convert(text, tmp_path, dims="n=1:3:12", bound={"i": 4}).report
    assert report.coverage.dimensions[0].sizes == (1, 2, 3, 4) and report.exit_status == 5
    assert "n = 12" in report.coverage.gaps[0]

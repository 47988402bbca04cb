import numpy as np
import pytest

from tests.support import convert, parse, prove, workload_for
from trtgraft.core.errors import InputError
from trtgraft.core.options import Options
from trtgraft.validate.cases import Case
from trtgraft.validate.validator import Validator

CUMSUM = "(float[n] x) => (float[n] y) <int64 a = {0}> { y = CumSum(x, a) }"


def judge(text, folder, x, y, precision="fp32", **options):
    """The verdict on a runner that returns `y` for `x`."""
    model = workload_for(text, folder, inputs={"x": x}).model
    case = Case("case", {"x": np.asarray(x, model.inputs[0].dtype)}, generated=False)
    validator = Validator(model, [case], Options.parse(options).tolerances)
    return (
        validator.check("engine", lambda feeds: {"y": np.asarray(y)}, precision)
        .checks[0]
        .outputs[0]
    )


def test_a_long_sum_is_not_blamed_for_the_references_rounding(tmp_path):
    x = np.full(2**20, 0.1, np.float32)
    exact = x.cumsum(dtype=np.float64)
    right = judge(CUMSUM, tmp_path, x, exact)
    assert right.verdict == "passed" and "float64" in right.note
    near = judge(CUMSUM, tmp_path, x, exact * np.linspace(1, 1.001, x.size))
    assert near.verdict == "passed" and "widened" in near.note
    assert judge(CUMSUM, tmp_path, x, exact * 1.05).verdict == "failed"


def test_limits_that_the_user_gives_are_never_widened(tmp_path):
    x = np.full(2**20, 0.1, np.float32)
    exact = x.cumsum(dtype=np.float64)
    assert judge(CUMSUM, tmp_path, x, exact, rtol=1e-4).verdict == "failed"
    assert judge(CUMSUM, tmp_path, [1, 1], [1.0, 2.4], atol=0.5).verdict == "passed"
    assert judge(CUMSUM, tmp_path, [1, 1], [1.0, 2.00001], atol=1e-9).verdict == "failed"


def test_tf32_is_excused_only_what_its_rounding_is_measured_to_do(tmp_path):
    text = "(float[1,2] x) => (float[1,1] y) <float[2,1] w = {1, -1}> { y = MatMul(x, w) }"

    def verdict(x, share, precision="tf32"):
        return judge(text, tmp_path, [x], [[(x[0] - x[1]) * (1 + share)]], precision).verdict

    exact, cancelling = [1.0, 0.96875], [1.0004, 0.96875]
    assert verdict(exact, 0.012) == "failed"
    assert verdict(cancelling, 0.012) == "passed"
    assert verdict(cancelling, 0.012, "fp32") == "failed"
    assert verdict(cancelling, 0.025) == "failed"


def test_an_ill_conditioned_output_is_inconclusive(tmp_path):
    text = "(float[n] x) => (float[n] y) <float k = {33333333}> { p = Mul(x, k) y = Sin(p) }"
    x = np.random.default_rng(0).uniform(1, 2, 100)
    assert judge(text, tmp_path, x, np.zeros(100)).verdict == "inconclusive"


@pytest.mark.parametrize(("y", "verdict"), [([1], "passed"), ([2], "failed"), ([7], "failed")])
def test_argmax_may_pick_among_tied_scores(y, verdict, tmp_path):
    text = "(float[3] x) => (int32[1] y) { i = ArgMax(x) y = Cast<to = 6>(i) }"
    assert judge(text, tmp_path, [5, 4.9999, 1], y).verdict == verdict


@pytest.mark.parametrize(
    ("y", "verdict"), [([1, 0], "passed"), ([0, 0], "failed"), ([0, 2], "failed")]
)
def test_topk_may_reorder_tied_scores(y, verdict, tmp_path):
    text = "(float[3] x) => (int64[2] y) <int64[1] k = {2}> { v, y = TopK(x, k) }"
    assert judge(text, tmp_path, [5, 4.9999, 1], y).verdict == verdict


def test_only_outputs_that_pass_through_a_half_type_get_its_tolerance(tmp_path):
    text = """(float[4] x) => (float[4] coarse, float[4] fine) {
        h = Cast<to = 10>(x)
        coarse = Cast<to = 1>(h)
        fine = Neg(x) }"""
    outputs = prove(text, tmp_path).report.checks[0].outputs
    assert [o.limit / o.signal for o in outputs] == pytest.approx([2e-2, 1e-4])


def test_min_opt_and_max_are_checked_beside_the_users_data(tmp_path):
    checks = prove(CUMSUM, tmp_path, dims={"n": "1:4:9"}, inputs={"x": np.arange(4)}).report.checks
    assert [(c.case, c.generated, c.shapes["x"]) for c in checks[:3]] == [
        ("sample 1", False, (4,)),
        ("min", True, (1,)),
        ("max", True, (9,)),
    ]
    assert sorted(c.shapes["x"] for c in checks) == [(n,) for n in range(1, 10)]


def test_a_stored_half_weight_or_an_unused_tf32_excuses_nothing(tmp_path):
    text = """(float[2] x) => (float[2] y) <float16[1] w = {15360}> {
        wide = Cast<to = 1>(w)
        y = Mul(x, wide) }"""
    assert judge(text, tmp_path, [1, 2], [1.0, 2.0]).verdict == "passed"
    assert judge(text, tmp_path, [1, 2], [1.0, 2.004], "tf32").verdict == "failed"


def test_a_masked_score_does_not_make_everything_a_tie(tmp_path):
    text = "(float[3] x) => (int64[1] y) { y = ArgMax(x) }"
    assert judge(text, tmp_path, [1, 0.5, -10000], [1], "tf32").verdict == "failed"


def test_every_setting_of_a_switch_is_checked(tmp_path):
    text = """(float[2,3] x, bool training, int64 a) => (float[2,3] y) {
        kept = Dropout(x, , training)
        y = CumSum(kept, a) }"""
    data = {"x": np.ones((2, 3)), "training": False, "a": 0}
    cases = [check.case for check in prove(text, tmp_path, inputs=data).report.checks]
    assert cases == ["sample 1", "training=1", "a=1", "a=-1"]


def test_onnx_reference_stands_in_and_the_report_says_so(tmp_path):
    report = prove("(bfloat16[4] x) => (bfloat16[4] y) { y = Neg(x) }", tmp_path).report
    assert report.checks[0].reference == "onnx.reference"
    assert "onnx.reference stood in" in report.warnings[0]


def test_a_model_that_nothing_can_run_is_inconclusive(tmp_path):
    model = parse("""<ir_version: 8, opset_import: ["" : 17, "my" : 1]>
        model (float[4] x) => (float[4] y) { y = my.Mystery(x) }""")
    report = convert(model, tmp_path).report
    assert (report.passed, report.exit_status) == (False, 5)


def test_data_that_the_model_rejects_is_bad_input(tmp_path):
    text = "(int64[1] i) => (float[1] y) <float[2] table = {1, 2}> { y = Gather(table, i) }"
    with pytest.raises(InputError, match="rejects sample 1"):
        convert(text, tmp_path, inputs={"i": [5]})

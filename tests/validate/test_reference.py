"""References of the user's own: outputs, another model, and operators that ONNX Runtime lacks."""

import numpy as np
import pytest

from tests.support import convert, save, workload_for
from tests.validate.judging import loaded, results, verdicts
from trtgraft.core.errors import InputError
from trtgraft.core.output_limits import Tolerances
from trtgraft.report.summary import summarise
from trtgraft.validate import numpy_operators
from trtgraft.validate.cases import Case
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.validator import Validator

X = np.float32([1, -2, 3, 0.5])
SCALE = "(float[4] x) => (float[4] y) <float k = {{{}}}> {{ y = Mul(x, k) }}"
HEADER = '<ir_version: 8, opset_import: ["" : 17, "my" : 1]> model '
CUSTOM = HEADER + "(float[4] x) => (float[n] y) { a = Neg(x) b = my.Op(a) y = Relu(b) }"
FUNCTION = """import onnx.parser
text = '<domain: "t", opset_import: ["" : 17]> f (x) => (y) { y = Add(x, x) }'
TRTGRAFT_REWRITES = dict.fromkeys(["my.Op", "Tanh"], lambda node: onnx.parser.parse_function(text))
"""
PLUGIN = """from tests.plugins.example.twice import Twice
TRTGRAFT_REWRITES = {"my.Op": lambda node: Twice(gain=3)}
"""


def with_outputs(text, folder, outputs, explicit=True):
    case = Case(
        "case", {"x": X}, False, expected_source=lambda: outputs, expected_is_explicit=explicit
    )
    return Validator(loaded(text, folder), [case], Tolerances())


def module(text, folder):
    (folder / "mine.py").write_text(text)
    return str(folder / "mine.py")


@pytest.mark.parametrize(("explicit", "gain"), [(True, 2), (False, 3)])
def test_only_explicit_outputs_win_over_onnx_runtime(tmp_path, explicit, gain):
    validator = with_outputs(SCALE.format(3), tmp_path, {"y": X * 2}, explicit)
    assert verdicts(validator, lambda feeds: {"y": X * gain}) == {"passed"}
    assert verdicts(validator, lambda feeds: {"y": X * (5 - gain)}) == {"failed"}


def test_a_test_data_set_stands_in_where_nothing_runs_the_model(tmp_path):
    validator = with_outputs(CUSTOM, tmp_path, {"y": X}, explicit=False)
    assert verdicts(validator, lambda feeds: {"y": X * 1.00001}) == {"passed"}
    assert verdicts(validator, lambda feeds: {"y": X * 1.05}) == {"failed"}
    with pytest.raises(OracleError):
        with_outputs(CUSTOM, tmp_path, None)


def test_an_output_that_nothing_gives_is_inconclusive(tmp_path):
    text = HEADER + "(float[4] x) => (float[4] y, float[4] z) { y, z = my.Op(x) }"
    found = results(with_outputs(text, tmp_path, {"y": X}), lambda feeds: {"y": X, "z": X})
    assert {r.output: r.verdict for r in found} == {"y": "passed", "z": "inconclusive"}


def test_the_model_gives_the_outputs_that_the_user_leaves_out(tmp_path):
    text = "(float[4] x) => (float[4] y, float[4] z) { y = Neg(x) z = Abs(x) }"
    found = results(with_outputs(text, tmp_path, {"y": X}), lambda feeds: {"y": X, "z": X})
    assert {r.output: r.verdict for r in found} == {"y": "passed", "z": "failed"}


@pytest.mark.parametrize(("gain", "status"), [(2, 0), (2.1, 1)])
def test_another_model_may_be_the_reference(tmp_path, gain, status):
    other = "(float[4] x) => (float[4] y, float[4] spare) { y = Add(x, x) spare = Neg(x) }"
    report = convert(SCALE.format(gain), tmp_path, reference=save(other, tmp_path)).report
    assert (report.exit_status, report.warnings) == (status, [])
    assert report.checks[0].reference == "the reference model"
    assert "the reference model" in summarise(report)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("(float[4] xx) => (float[4] y) { y = Neg(xx) }", "takes the input 'xx'.*'x'"),
        ("(float[4] x) => (float[4] yy) { yy = Neg(x) }", "has the output 'y'.*'yy'"),
        ("(float[5] x) => (float[5] y) { y = Neg(x) }", "The reference model rejects"),
        ("(float[4] x) => (float[4] y) { y = mine.Unknown(x) }", "--reference names cannot be run"),
    ],
)
def test_a_reference_with_another_interface_is_refused(tmp_path, other, message):
    with pytest.raises(InputError, match=message):
        convert(SCALE.format(2), tmp_path, reference=save(other, tmp_path))


@pytest.mark.parametrize(
    ("source", "want"),
    [(FUNCTION, [0, 4, 0, 0]), (PLUGIN, [0, 0, 6, 6, 0, 0, 0, 0])],
    ids=["function", "plugin"],
)
def test_the_users_rewrite_defines_a_custom_operator(tmp_path, source, want):
    proof = convert(CUSTOM, tmp_path, "build", plugins=module(source, tmp_path), inputs={"x": X})
    assert proof.report.passed and "stood in" in " ".join(proof.report.warnings)
    workload = proof.workload
    np.testing.assert_array_equal(workload.validator.expected(workload.cases[0])["y"], want)


def test_the_users_rewrite_never_defines_a_standard_operator(tmp_path):
    text = HEADER + "(float[4] x) => (float[4] y) { a = my.Op(x) y = Tanh(a) }"
    workload = workload_for(text, tmp_path, plugins=module(FUNCTION, tmp_path), inputs={"x": X})
    want = workload.validator.expected(workload.cases[0])["y"]
    np.testing.assert_allclose(want, np.tanh(2 * X), rtol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        'a = Neg(x) b, c = my.Op<how = "up">(a, , k) y = Add(b, c)',
        """a = Neg(x) y = If(yes) <
            then_branch = t () => (float[4] r) { b, c = my.Op<how = "up">(a, , k) r = Add(b, c) },
            else_branch = e () => (float[4] s) { s = Abs(a) }>""",
    ],
    ids=["plain", "in a branch"],
)
def test_a_rules_numpy_reference_runs_between_other_nodes(tmp_path, monkeypatch, body):
    def reference(attributes, x, left_out, k):
        assert (attributes, left_out) == ({"how": "up"}, None)
        return [x * k, np.ones_like(x)]

    monkeypatch.setattr(numpy_operators, "_references", lambda: {"my.Op": reference})
    text = f"(float[4] x) => (float[4] y) <float k = {{3}}, bool yes = {{1}}> {{ {body} }}"
    model = loaded(HEADER + text, tmp_path)
    np.testing.assert_array_equal(Oracle(model.proto, model.folder).run({"x": X})["y"], 1 - 3 * X)

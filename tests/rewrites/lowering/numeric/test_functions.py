import numpy as np
import onnx
import pytest

from tests.rewrites.lowering.numeric.models import check, floats, model_of
from tests.support import convert, lowered, parse
from trtgraft.core.errors import ConversionError

needs_opset_29 = pytest.mark.skipif(not onnx.defs.has("Log1p"), reason="needs onnx 1.24")


def expanded(proof):
    return [d.op for d in proof.report.decisions if "ONNX function" in d.why]


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Swish<alpha = 0.5>(x)", 24),
        ("Mish(x)", 18),
        ("Celu(x)", 12),
        ('Gelu<approximate = "tanh">(x)', 20),
        ("Shrink<bias = 0.1>(x)", 11),
        ("CenterCropPad<axes = [1]>(x, size)", 18),
    ],
)
def test_a_body_takes_attributes_and_their_defaults(node, opset, tmp_path):
    inputs, dynamic = {"x": floats(3, 5)}, {3: "batch"}
    proof = check(tmp_path, "graph", f"y = {node}", inputs, opset=opset, dynamic=dynamic, size=[2])
    assert len(expanded(proof)) == 1


def test_a_body_that_depends_on_its_node_and_calls_another(level, tmp_path):
    inputs = {"scores": floats(4, 3), "labels": np.array([0, 2, 1, 2])}
    body = 'y = SoftmaxCrossEntropyLoss<ignore_index = 1>(scores, labels, "")'
    assert expanded(check(tmp_path, level, body, inputs, opset=13)) == ["SoftmaxCrossEntropyLoss"]


def test_an_operator_that_the_parser_takes_stays(level, tmp_path):
    assert check(tmp_path, level, "y = Mish(x)", {"x": floats(4)}).ops == ["Mish"]


@needs_opset_29
def test_constant_branches_are_resolved(tmp_path):
    inputs = {"x": np.arange(8, dtype=np.uint8)}
    proof = check(tmp_path, "graph", "y = Pack<bits = 3>(x)", inputs, {"y": "uint8"}, opset=29)
    assert "If" not in proof.ops
    assert proof.run(inputs)["y"].tolist() == [136, 198, 250]


@needs_opset_29
def test_an_attribute_that_the_parser_would_ignore_is_refused(tmp_path):
    body = "y = Range<stash_type = 11>(a, b, a)"
    model = model_of(body, {"a": np.int64(1)}, {"y": "int64"}, opset=27, b=9)
    with pytest.raises(ConversionError, match="would ignore its attribute `stash_type`"):
        lowered(model, tmp_path, inputs={"a": 1})


def test_an_opset_from_before_numpy_broadcasting_is_raised(level, tmp_path):
    text = """<ir_version: 3, opset_import: ["" : 6]>
    old (float[2,3,3] x, float[3] bias) => (float[2,3,3] y) {
        y = Add<broadcast = 1, axis = 1>(x, bias) }"""
    inputs = {"x": floats(2, 3, 3), "bias": floats(3)}
    got = convert(parse(text), tmp_path, level, inputs=inputs).run(inputs)["y"]
    np.testing.assert_array_equal(got, inputs["x"] + inputs["bias"][:, None])


@needs_opset_29
@pytest.mark.parametrize("flipped", [0, 1])
def test_a_grouped_product_copies_no_matrix_for_each_token(flipped, level, tmp_path):
    inputs = {"x": floats(7, 4), "chosen": np.arange(14).reshape(7, 2) ** 3 % 3}
    body = f"y = GroupedMatMul<transB = {flipped}>(x, w, chosen, bias)"
    weights = {"w": floats(3, 5, 4) if flipped else floats(3, 4, 5), "bias": floats(3, 5)}
    proof = check(tmp_path, level, body, inputs, opset=29, dynamic={7: "tokens"}, **weights)
    assert proof.why("grouped-product")

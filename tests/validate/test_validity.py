import pytest

from tests.support import convert
from trtgraft.core.errors import ConversionError, InputError

HEADER = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]> model '


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2] x, int64[2] z) => (float[2] y) { y = Add(x, z) }",
        "(float[2,3] x) => (float[2,3] y) { y = MatMul(x, x) }",
        "(float[2,3] x, float[3,4] z) => (float[5,3] y) { y = Concat<axis = 0>(x, z) }",
        "(float[2,3] x) => (float[5] y) <int64[1] s = {5}> { y = Reshape(x, s) }",
        "(float[1,3,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) { y = Conv(x, w) }",
    ],
)
def test_a_model_that_onnx_runtime_refuses_is_called_invalid(graph, tmp_path):
    with pytest.raises(InputError, match="The model is invalid, and ONNX Runtime") as refusal:
        convert(graph, tmp_path, "build")
    assert "TensorRT" not in str(refusal.value) and str(tmp_path) not in str(refusal.value)


@pytest.mark.parametrize(
    ("outputs", "node", "way_out"),
    [
        ("float[1,2] y", 'y = ATen<operator = "celu">(x)', "'celu'.*operator_export_type"),
        ("float[1,2] y", "y = ai.onnx.ml.Binarizer(x)", "classical.*--fallback onnxruntime"),
        (
            "seq(map(int64, float)) y",
            "y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x)",
            "zipmap=False",
        ),
    ],
)
def test_a_valid_model_that_is_not_lowered_gets_its_way_out(outputs, node, way_out, tmp_path):
    with pytest.raises(ConversionError, match=way_out):
        convert(f"{HEADER}(float[1,2] x) => ({outputs}) {{ {node} }}", tmp_path, "build")

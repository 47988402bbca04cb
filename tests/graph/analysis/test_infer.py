import pytest

from tests.support import parse
from trtgraft.graph.analysis.infer import infer


@pytest.mark.parametrize(
    ("node", "opset", "shape"),
    [
        (
            "MaxPool<kernel_shape = [3], strides = [3], pads = [2, 2], ceil_mode = 1>(x)",
            17,
            (1, 1, 4),
        ),
        ("Resize(x, , scales)", 17, (1, 1, 7)),
        ("LessOrEqual(x, x)", 13, (1, 1, 10)),
        ("GatherND(x, place)", 17, ()),
    ],
)
def test_shapes_are_those_that_onnx_runtime_computes(node, opset, shape):
    inputs = "float[1,1,10] x, int64[3] place"
    text = f"({inputs}) => (y) <float[3] scales = {{1, 1, 0.7}}> {{ y = {node} }}"
    assert infer(parse(text, opset))["y"].shape == shape


def test_a_spectrum_is_one_sided_by_default():
    text = """(float[1,32,1] x) => (y) <int64 hop = {8}, int64 size = {16}> {
        y = STFT(x, hop, , size) }"""
    assert infer(parse(text, 17))["y"].shape == (1, 3, 9, 2)

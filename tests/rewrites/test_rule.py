import numpy as np
import onnx
import pytest

from tests.support import lowered, parse
from trtgraft.core.errors import ConversionError
from trtgraft.graph.ort import evaluate


@pytest.mark.parametrize(
    ("node", "part"),
    [
        ("Swish<novel = 2>(x)", "attribute 'novel'"),  # by its function
        ("MaxPool<kernel_shape = [2], novel = 2>(x)", "attribute 'novel'"),  # by a rule
        ("Relu<novel = 2>(x)", "attribute 'novel'"),  # by the parser
        ("Swish(x, x)", "input number 2"),
    ],
)
def test_what_onnx_does_not_know_is_never_dropped(node, part, tmp_path):
    model = parse(f"(float[1,1,4] x) => (float[1,1,n] y) {{ y = {node} }}", 24)
    with pytest.raises(ConversionError, match=f"does not know its {part}.*upgrade onnx"):
        lowered(model, tmp_path)


@pytest.mark.parametrize(("lengths", "more"), [('""', ", directions = [1]"), ("n", "")])
def test_an_old_scan_is_refused_where_the_parser_ignores_part_of_it(lengths, more, tmp_path):
    text = f"""(float[1,2] s, float[1,3,2] x, int64[1] n) => (float[1,2] y) {{
        y = Scan({lengths}, s, x) <num_scan_inputs = 1{more},
            body = step (float[2] a, float[2] b) => (float[2] c) {{ c = Sub(b, a) }}> }}"""
    with pytest.raises(ConversionError, match="would ignore its `directions`"):
        lowered(parse(text, 8), tmp_path)


def test_a_node_newer_than_onnx_runtime_is_folded_unless_its_meaning_changed():
    add, window = (
        onnx.helper.make_node(op, inputs, ["y"])
        for op, inputs in (("Add", ["a", "b"]), ("HammingWindow", ["n"]))
    )
    assert evaluate(add, [np.array(2), np.array(3)], 1000)[0] == 5
    assert evaluate(window, [np.array(4)], 1000) is None

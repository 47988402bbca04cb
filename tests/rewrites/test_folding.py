from tests.support import lowered, prove


def test_a_chain_that_builds_pads_becomes_one_constant(level, tmp_path):
    text = """(float[2,4] x) => (float[3,5] y) <int64[1] two = {2}, int64[2] front = {1, 1}> {
        back = ConstantOfShape<value = int64[1] {0}>(two)
        pads = Concat<axis = 0>(front, back)
        y = Pad(x, pads) }"""
    proof = prove(text, tmp_path, level)
    assert proof.ops == ["Pad"]
    assert [d.op for d in proof.report.decisions] == ["ConstantOfShape", "Concat"]


def test_a_result_of_forty_gigabytes_is_never_computed(tmp_path):
    text = """() => (float y) <int64[2] s = {100000, 100000}, float[1] one = {1}> {
        a = ConstantOfShape(s)
        b = Expand(one, s)
        c = Add(a, b)
        y = ReduceSum<keepdims = 0>(c) }"""
    model = lowered(text, tmp_path).model
    assert [node.op_type for node in model.graph.node] == [
        "ConstantOfShape",
        "Expand",
        "Add",
        "ReduceSum",
    ]


def test_quantised_weights_stay_quantised(tmp_path):
    text = """(float[2] x) => (float[2] y) <int8[2] q = {1, -2}, float scale = {0.5}> {
        w = DequantizeLinear(q, scale)
        y = Mul(x, w) }"""
    assert prove(text, tmp_path).ops == ["DequantizeLinear", "Mul"]


def test_a_stale_annotation_is_not_believed(tmp_path):
    text = """(float[n] x) => (int64[1] y) <float[1] h> { h = Neg(x) y = Shape(h) }"""
    model = lowered(text, tmp_path, dims={"n": 3}).model
    assert [node.op_type for node in model.graph.node] == ["Neg", "Shape"]

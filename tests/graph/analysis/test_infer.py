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


def dims_of(inputs, body):
    constants = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
        int64[1] any = {-1}, int64[2] heads = {2, 3}, int64 first = {0}>"""
    facts = infer(parse(f"({inputs}) => (y) {constants} {{ {body} }}"))
    return {name: fact.dims for name, fact in facts.items()}


def test_symbols_pass_through_operators_and_computed_shapes():
    dims = dims_of(
        "float[batch,length,6] x, float[batch,6] row, float[1,6] bias",
        """shape = Shape(x)  front = Slice(shape, zero, two)  split = Concat<axis = 0>(front, heads)
        parts = Reshape(x, split)
        y = Transpose<perm = [1, 0, 2, 3]>(parts)
        count = Gather(shape, first)  rows = Unsqueeze(count, zero)
        sizes = Concat<axis = 0>(rows, one)
        wide = Expand(bias, sizes)  sum = Add(wide, row)  filled = ConstantOfShape(sizes)""",
    )
    assert dims["y"] == ("length", "batch", 2, 3)
    assert dims["sum"] == ("batch", 6) and dims["filled"] == ("batch", 1)


def test_a_computed_size_equals_only_itself():
    dims = dims_of(
        "float[n] x, float[m] other",
        """a = NonZero(x)  b = NonZero(other)  y = Abs(a)
        longer = Concat<axis = 0>(x, x)  either = Add(x, other)  cut = Slice(x, one, any)""",
    )
    assert dims["y"] == dims["a"]
    sizes = [dims[name][-1] for name in ("x", "other", "a", "b", "longer", "either", "cut")]
    assert None not in sizes and len(set(sizes)) == len(sizes)


@pytest.mark.parametrize("name", ["?", "unk__0", "None", "-1", ""])
def test_a_placeholder_name_does_not_make_dimensions_equal(name):
    model = parse("(float[n,n] x) => (y) { y = Transpose(x) }")
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = name
    facts = infer(model)
    assert facts["y"].dims == facts["x"].dims[::-1] != facts["x"].dims


def test_control_flow_keeps_only_the_symbols_that_always_hold():
    dims = dims_of(
        "float[n,m] x, bool which, int64 count",
        """y = If(which) <then_branch = p () => (a) { a = Neg(x) },
                          else_branch = q () => (b) { b = Concat<axis = 1>(x, x) }>
        grown = Loop(count, , x) <body = r (i, go, s) => (on, t) {
            on = Identity(go)  t = Concat<axis = 0>(s, x) }>""",
    )
    assert dims["y"][0] == "n" and dims["y"][1] not in ("m", dims["b"][1])
    assert "n" not in (dims["s"][0], dims["grown"][0])

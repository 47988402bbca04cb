import numpy as np
import onnx
import pytest

import trtgraft
from benchmarks import scale
from tests.bad_models import BAD_MODELS, NEG, WEIGHT, calling, nested, weighted
from tests.support import parse, prove, request_for, save
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.target import STANDARD, Target
from trtgraft.graph.io.load import load_model
from trtgraft.graph.io.save import save_model
from trtgraft.graph.io.soundness import DEEPEST_CALLS, DEEPEST_NESTING
from trtgraft.rewrites.manager import lower
from trtgraft.rewrites.passes import LOWER
from trtgraft.rewrites.program import Program, Settings


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(weighted(), path, save_as_external_data=True, location="m.data")
    return path


@pytest.mark.parametrize(("write", "message"), BAD_MODELS.values(), ids=BAD_MODELS)
def test_a_bad_model_is_refused_in_one_line(write, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        load_model(write(tmp_path), tmp_path)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "model", [nested(DEEPEST_NESTING), calling(DEEPEST_CALLS)], ids=["If", "call"]
)
def test_a_model_at_the_limit_converts(model, level, tmp_path):
    feeds = {"x": np.array([1, -2]), "c": np.array(True)}
    [y] = (
        prove(model, tmp_path, level)
        .run({i.name: feeds[i.name] for i in model.graph.input})
        .values()
    )
    assert y.tolist() == [-1, 2]


def test_strings_are_refused(tmp_path):
    with pytest.raises(ConversionError, match="string"):
        load_model(save("(string[2] x) => (string[2] y) { y = Identity(x) }", tmp_path), tmp_path)


def test_a_long_reversed_chain(tmp_path):
    nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in reversed(range(1500)))
    assert len(prove(f"(float[2] t0) => (float[2] t1500) {{ {nodes} }}", tmp_path).ops) == 1500


def test_external_weights_come_back_whole(external, tmp_path):
    model = load_model(external, tmp_path)
    save_model(model.proto, tmp_path, tmp_path / "whole.onnx")
    [weight] = onnx.load(tmp_path / "whole.onnx", load_external_data=False).graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), WEIGHT)


def test_the_hash_covers_external_weights(external, tmp_path):
    before = load_model(external, tmp_path).sha256
    external.with_name("m.data").write_bytes((WEIGHT + 1).tobytes())
    assert load_model(external, tmp_path).sha256 != before


def test_a_hugging_face_cache_converts(external, level, tmp_path):
    """The model and its data are both links into a folder of files that are named by hash."""
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "3f9a"), ("m.data", "c07e")):
        external.with_name(name).rename(external.with_name(blob))
        (snapshot / name).symlink_to(f"../../{external.parent.name}/{blob}")
    report = trtgraft.convert(snapshot / "m.onnx", tmp_path / "m.engine")
    assert (report.passed, report.level) == (True, level)


def test_weights_reach_the_engine(level, tmp_path):
    y = prove(weighted(), tmp_path, level).run({"x": np.ones(6000)})["y"]
    np.testing.assert_array_equal(y, WEIGHT)


def test_metadata_survives_a_rewrite(tmp_path):
    model = parse(NEG)
    model.doc_string, model.domain, model.model_version = "doc", "org.example", 3
    model.metadata_props.add(key="k", value="v")
    model.graph.node[0].name = "flip"
    model.graph.node[0].doc_string = "line 7"
    assert prove(model, tmp_path).model == model


@pytest.mark.parametrize("opset", [11, 17], ids=["opset raised", "opset kept"])
def test_metadata_survives_around_a_rewritten_node(opset, tmp_path):
    text = """(float[2,9] x) => (float[2,9] y) <int64 axis = {1}> {
        [flip] t = Neg(x) u = RandomUniformLike(t) v = CumSum(u, axis) y = Add(v, t) }"""
    model = parse(text, opset)
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 3
    parts = (lambda m: m, lambda m: m.graph, lambda m: m.graph.node[0], lambda m: m.graph.input[0])
    for number, part in enumerate(parts):
        part(model).doc_string = f"doc {number}"
        part(model).metadata_props.add(key="k", value=str(number))
    result = prove(model, tmp_path).model
    assert "RandomUniformLike" not in [node.op_type for node in result.graph.node]
    assert (result.producer_name, result.domain, result.model_version) == (
        "maker",
        "org.example",
        3,
    )
    assert (result.graph.name, result.graph.node[0].name) == ("model", "flip")
    for part in parts:
        assert part(result).doc_string == part(model).doc_string
        assert part(result).metadata_props == part(model).metadata_props


@pytest.mark.parametrize("dtype", ["int4", "float4_e2m1fn", "float8_e4m3fn"])
@pytest.mark.parametrize("rows", [2, 1024], ids=["inline", "set aside"])
def test_low_bit_weights_keep_their_bytes(dtype, rows, tmp_path):
    text = f"""(float[{rows},32] x) => (float[{rows},32] y)
        <float s = {{0.5}}, int64 axis = {{1}}> {{
        d = DequantizeLinear(w, s) t = CumSum(x, axis) y = Add(t, d) }}"""
    model = parse(text, 23)
    weight = onnx.numpy_helper.from_array(
        (np.arange(rows * 32) % 4).reshape(rows, 32).astype(dtype), "w"
    )
    model.graph.initializer.append(weight)
    workload, recipe, _ = request_for(model, tmp_path)
    program = Program(workload.model, workload.model.proto, Target(STANDARD, "11.0.0"))
    program = lower(program, LOWER, Settings(recipe, program.target, refusal=lambda node: None))
    save_model(program.model, workload.model.folder, tmp_path / "out.onnx")
    assert weight in onnx.load(tmp_path / "out.onnx").graph.initializer


def test_an_untidy_model_is_ordinary(level, tmp_path):
    model = parse("""(float[n] x, float[1] w) => (float[n] y) <float[1] w = {3}, int64 axis = {0}> {
        [same] y = Mul(u, w) u = CumSum(t, axis) [same] t = Neg(x) }""")
    x = model.graph.input[0].name = model.graph.node[2].input[0] = "größe:0,入力"
    y = model.graph.output[0].name = model.graph.node[0].output[0] = "y:0,é"
    proof = prove(model, tmp_path, level, min_shapes=f"'{x}':1", max_shapes=f"'{x}':4")
    assert proof.run({x: np.array([1, 2])})[y].tolist() == [-3, -9]


def test_weights_that_pass_the_limit_of_one_file_are_saved_beside_it(
    external, tmp_path, monkeypatch
):
    monkeypatch.setattr("trtgraft.graph.io.save._PROTOBUF_LIMIT", 1000)
    written = save_model(load_model(external, tmp_path).proto, tmp_path, tmp_path / "out.onnx")
    assert [path.name for path in written] == ["out.onnx", "out.onnx.data"]
    [weight] = onnx.load(written[0]).graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(weight), WEIGHT)


def test_external_weights_reach_the_reference_and_the_engine(level, tmp_path):
    """Packed with no padding, so that the floats start at an odd byte."""
    model = parse("(float[6000] x) => (float[6000] y, int8[9001] z) { y = Mul(x, w) z = Abs(b) }")
    odd = onnx.numpy_helper.from_array(np.full(9001, -3, np.int8), "b")
    model.graph.initializer.extend([odd, *weighted().graph.initializer])
    onnx.external_data_helper.convert_model_to_external_data(model, location="m.data")
    outputs = prove(model, tmp_path, level).run({"x": np.ones(6000)})
    np.testing.assert_array_equal(outputs["y"], WEIGHT)
    assert set(outputs["z"]) == {3}


def test_weights_that_no_rule_touches_are_neither_copied_nor_read(tmp_path):
    model = parse("""(float[1,10000] x) => (float[1,10000] y) <int64 axis = {1}> {
        p = MatMul(x, w) t = LeakyRelu(p) y = CumSum(t, axis) }""")
    weight = model.graph.initializer.add(name="w", dims=[10000] * 2, data_type=1, data_location=1)
    weight.external_data.add(key="location", value="m.data")
    with (tmp_path / "m.data").open("wb") as file:
        file.truncate(400 * 10**6)  # a hole, which takes no space
    moved = scale.rewrite(save(model, tmp_path))
    assert moved["MB read"] < 40 and moved["MB written"] < 1

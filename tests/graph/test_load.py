import numpy as np
import onnx
import pytest

from tests.support import parse, prove, save
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.graph.load import load_model
from trtgraft.graph.save import save_model

NEG = "(float[2] x) => (float[2] y) { y = Neg(x) }"
WEIGHT = np.arange(6000, dtype=np.float32)


def weighted():
    model = parse("(float[6000] x) => (float[6000] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(weighted(), path, save_as_external_data=True, location="m.data")
    return path


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"PK\x03\x04archive", "PyTorch"),
        (weighted().SerializeToString()[:-9000], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_model(data, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "m.onnx", tmp_path)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(ghost)", "nothing produces"),
        ("y = Neg(x) y = Abs(x)", "produced twice"),
    ],
)
def test_a_broken_graph(body, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(save(f"(float[2] x) => (float[2] y) {{ {body} }}", tmp_path), tmp_path)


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


def test_external_data_must_be_present_and_in_the_models_folder(external, tmp_path):
    data = external.with_name("m.data")
    data.rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="missing"):
        load_model(external, tmp_path)
    data.symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="leaves the model's folder"):
        load_model(external, tmp_path)


def test_a_hugging_face_cache_layout(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    linked = load_model(tmp_path / "snapshot" / "m.onnx", tmp_path)
    assert linked.sha256 == load_model(external, tmp_path).sha256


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

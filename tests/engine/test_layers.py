import json

import pytest

import trtgraft
from tests.support import cli, save

MODEL = """(float[n,64] x, float[64,64] w) => (float[n,64] y) {
    ["<the> product"] p = MatMul(x, w)
    [total] t = Softmax(p)
    ["sign[0]"] s = Neg(t)
    [leak] y = LeakyRelu<alpha = 0.1>(s) }"""


def layers_of(*arguments, folder):
    done = cli(*arguments, "--report", folder / "r.json")
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "r.json").read_text())["layers"], done.stdout


@pytest.mark.builds
def test_inspect_says_what_fused(tmp_path):
    layers, shown = layers_of("inspect", save(MODEL, tmp_path), "--dim", "n=8", folder=tmp_path)
    assert any({"sign[0]", "leak"} <= set(layer["nodes"]) for layer in layers)
    assert any("<the> product" in layer["nodes"] for layer in layers)
    assert f"builds {len(layers)} layers" in shown


def test_inspect_without_shapes_says_what_it_would_need(tmp_path):
    layers, shown = layers_of("inspect", save(MODEL, tmp_path), folder=tmp_path)
    assert not layers and "to see what TensorRT fuses" in shown


@pytest.mark.gpu
@pytest.mark.parametrize("profiles", [["n=1:8:16"], ["n=1:8:16", "n=8"]], ids=len)
def test_bench_times_each_layer_and_names_its_nodes(profiles, tmp_path):
    trtgraft.convert(save(MODEL, tmp_path), validate=False, profiles=profiles)
    page = ("--html", tmp_path / "r.html")
    layers, _ = layers_of("bench", tmp_path / "model.engine", "--layers", *page, folder=tmp_path)
    assert all(layer["ms"] > 0 for layer in layers)
    assert {node for layer in layers for node in layer["nodes"]} >= {"<the> product", "leak"}, (
        layers
    )
    assert "&lt;the&gt; product" in page[1].read_text()

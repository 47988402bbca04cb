"""An engine with buffers holds its weights once, and copies no buffer."""

import json

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import trtgraft
from tests.support import cli, parse, prove, save

WIDTH = 1024
HALF = {"kv_cache": 16, "precision": "fp16"}
_BY_HEAD = " ".join(
    f"{x}3 = MatMul(x, w{x})  {x}4 = Reshape({x}3, heads)"
    f"  {x} = Transpose<perm = [0, 2, 1, 3]>({x}4)"
    for x in "qkv"
)


@pytest.fixture(scope="module")
def model():
    model = parse(f"""(int64[1,new] input_ids, int64[1,total] attention_mask,
        float[1,16,past,64] old_k, float[1,16,past,64] old_v)
        => (float[1,new,{WIDTH}] y, float[1,16,total,64] all_k, float[1,16,total,64] all_v)
        <int64[4] heads = {{0, 0, 16, 64}}, int64[3] flat = {{0, 0, -1}}, int64[2] axes = {{1, 2}},
        float none = {{0}}, float least = {{-1e4}}> {{
        x = Gather(table, input_ids)  {_BY_HEAD}
        all_k = Concat<axis = 2>(old_k, k)  all_v = Concat<axis = 2>(old_v, v)
        real = Cast<to = 9>(attention_mask)  real4 = Unsqueeze(real, axes)
        bias = Where(real4, none, least)  kt = Transpose<perm = [0, 1, 3, 2]>(all_k)
        raw = MatMul(q, kt)  scores = Add(raw, bias)  shares = Softmax(scores)
        o = MatMul(shares, all_v)  o4 = Transpose<perm = [0, 2, 1, 3]>(o)
        o3 = Reshape(o4, flat)  y = MatMul(o3, wo) }}""")
    random, rows = np.random.default_rng(0), {"table": 8} | {f"w{x}": WIDTH for x in "qkvo"}
    for name, count in rows.items():
        values = random.normal(0, 0.3 if name == "table" else 0.03, (count, WIDTH))
        model.graph.initializer.append(from_array(values.astype(np.float32), name))
    return model


def test_joined_and_transposed_weights_give_the_same_results(model, level, tmp_path):
    proof = prove(model, tmp_path, level, **HALF)
    matrices = {tuple(w.dims) for w in proof.model.graph.initializer if WIDTH in w.dims}
    assert matrices == {(8, WIDTH), (3 * WIDTH + 16, WIDTH), (WIDTH, WIDTH)}


@pytest.mark.builds
def test_the_plan_holds_each_matrix_once(model, tmp_path):
    once, twice, half_matrices = tmp_path / "1.engine", tmp_path / "2.engine", 4 * WIDTH**2 * 2
    trtgraft.convert(model, once, validate=False, **HALF)
    trtgraft.convert(model, twice, validate=False, disable="transpose_decoder_weights", **HALF)
    assert twice.stat().st_size - once.stat().st_size > 0.9 * half_matrices


@pytest.mark.builds
def test_no_layer_only_copies_a_buffer(model, tmp_path):
    flags = ("--kv-cache", "16", "--precision", "fp16", "--report", report := tmp_path / "r.json")
    assert cli("inspect", save(model, tmp_path), *flags).returncode == 0
    names = [layer["name"] for layer in json.loads(report.read_text())["layers"]]
    assert any("mha" in name for name in names)
    assert not [name for name in names if name.startswith("__myl_Move_")]

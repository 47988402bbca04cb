import zipfile

import numpy as np
import onnx
import pytest

import trtgraft
from tests.support import convert, parse, prove
from trtgraft.engine.blockers import source_line
from trtgraft.trt.archive import CpuModel, read_archive

HEADER = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3, "my.ops" : 1]> model'
SCALED = f"""{HEADER} (float[n,3] x) => (float[n,3] y, float[n,3] z) {{
    a = Relu(x)
    b = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(a)
    y = Add(b, x)
    z = ai.onnx.ml.Binarizer<threshold = 0.1>(y) }}"""
DIMS = {"n": "1:4:9"}


@pytest.mark.builds
def test_every_blocker_is_listed_at_once_with_its_source_line(tmp_path):
    model = parse(f"""{HEADER} (float[2,3] x, int64[1] axes) => (a, b, c) {{
        a = my.ops.Warp(x) b = my.ops.Relu(x) c = ai.onnx.ml.Binarizer(x) }}""")
    model.graph.node[0].doc_string = "/lib/torch/nn/module.py(10): _call\nnet.py(42): forward\n"
    with pytest.raises(trtgraft.Error) as refusal:
        convert(model, tmp_path, "build")
    lines = str(refusal.value).splitlines()
    assert refusal.value.exit_status == 3 and "3 of the nodes" in lines[0]
    assert any("my.ops.Warp 'Warp_a'" in line and "net.py:42" in line for line in lines)
    assert "--fallback onnxruntime" in lines[-1]


@pytest.mark.builds
@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        ("float[2,2,2,2,2,2,2,2,2]", "more than 8 dimensions"),
        ("complex64[2]", "type that TensorRT"),
    ],
)
def test_the_parsers_assertions_are_put_into_words(tensor, cause, tmp_path):
    with pytest.raises(trtgraft.Error, match=cause):
        text = f"({tensor} x) => ({tensor} y) {{ y = Transpose(x) }}"
        convert(text, tmp_path, "build", validate=False)


def test_the_newer_exporters_source_line():
    node = onnx.NodeProto()
    trace = 'File "net.py", line 3, in a\nFile "net.py", line 9, in b\nFile "/x/torch/f.py", line 1'
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    assert source_line(node) == "exported from net.py:9"


def test_fallback_runs_the_refused_nodes_on_the_cpu(level, tmp_path):
    proof = prove(SCALED, tmp_path, level, dims=DIMS, fallback="onnxruntime")
    kinds = [isinstance(stage, CpuModel) for stage in read_archive(proof.plan).stages]
    assert kinds == [False, True, False, True]
    moved = {d.node for d in proof.report.decisions if d.action == "fallback"}
    assert moved == set(proof.manifest.cpu_nodes) == {"Scaler_b", "Binarizer_z"}
    assert "144 bytes" in proof.report.warnings[0]


def test_fallback_for_a_loop_whose_result_has_a_size_of_its_own(level, tmp_path):
    text = """(float[n] x) => (float[m] y) <bool go = {1}, int64 zero = {0}> {
        s = Shape(x) n = Gather(s, zero)
        grown = Loop(n, go, x) <body = b (int64 i, bool c, float[a] v) => (d, w) {
            d = Identity(c) t = ReduceSum(v) w = Concat<axis = 0>(v, t) }>
        y = Tanh(grown) }"""
    options = {"dims": "n=1:4:2000", "disable": "pad_loops", "fallback": "onnxruntime"}
    proof = prove(text, tmp_path, level, **options)
    assert proof.manifest.cpu_nodes
    if proof.engine:
        assert proof.run({"x": np.ones(7)})["y"].shape == (14,)


def test_strings_pass_from_one_cpu_stage_to_the_next(level, tmp_path):
    text = f"""{HEADER} (int64[4] x) => (float[4] y) {{
        words = ai.onnx.ml.LabelEncoder<keys_int64s = [1], values_strings = ["a"]>(x)
        f = ai.onnx.ml.LabelEncoder<keys_strings = ["a"], values_floats = [7.0]>(words)
        y = Neg(f) }}"""
    prove(text, tmp_path, level, inputs={"x": [0, 1, 2, 1]}, fallback="onnxruntime")


@pytest.mark.builds
def test_fallback_is_not_used_where_nothing_needs_it(tmp_path):
    proof = convert("(float[2] x) => (y) { y = Neg(x) }", tmp_path, "build", fallback="onnxruntime")
    assert not zipfile.is_zipfile(proof.plan)


@pytest.mark.builds
def test_a_node_that_onnx_runtime_lacks_too(tmp_path):
    text = f"{HEADER} (float[2] x) => (float[2] y) {{ y = my.ops.Warp(x) }}"
    with pytest.raises(trtgraft.Error, match="ONNX Runtime cannot run Warp 'Warp_y' either"):
        convert(text, tmp_path, "build", fallback="onnxruntime")


def test_a_stage_whose_input_is_a_loops_condition(level, tmp_path):
    text = """(float[4] x, bool go) => (float[4] y, float[4] z) <int64 count = {5}> {
        y = Loop(count, go, x) <body = l (int64 i, bool on, float[4] s)
            => (bool next, float[4] t) { next = Identity(on) t = Add(s, s) }>
        whole = Cast<to = 7>(x) text = Cast<to = 8>(whole) z = Cast<to = 1>(text) }"""
    proof = prove(text, tmp_path, level, fallback="onnxruntime")
    assert [spec.name for spec in proof.manifest.inputs] == ["x", "go"]

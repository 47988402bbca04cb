import numpy as np
import onnx
import pytest

import trtgraft
from tests.support import parse, prove
from trtgraft import backend

DOUBLE = parse("(uint8[N] x) => (uint8[N] y) { y = Add(x, x) }")


@pytest.mark.gpu
def test_it_runs_each_shape_that_it_is_given():
    assert backend.supports_device("CUDA")
    prepared = backend.prepare(DOUBLE)
    assert prepared.run([np.uint8([1, 200])]).y.tolist() == [2, 144]
    assert prepared.run({"x": np.uint8([3, 4])})[0].tolist() == [6, 8]
    assert prepared.run(np.uint8([1, 2, 3]))["y"].tolist() == [2, 4, 6]


@pytest.mark.gpu
def test_it_runs_a_node():
    node = onnx.helper.make_node("BitwiseXor", ["a", "b"], ["y"])
    assert backend.run_node(node, [np.int32([12]), np.int32([10])])[0].tolist() == [6]


def test_a_node_becomes_a_model_that_converts(tmp_path):
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    inputs = {"x": np.float32([1, 5]), "most": np.float32(2)}
    model = backend.model_of_node(node, list(inputs.values()), None)
    assert prove(model, tmp_path, inputs=inputs).run(inputs)["y"].tolist() == [1, 2]


@pytest.mark.no_gpu
def test_without_a_gpu_it_says_so():
    assert not backend.supports_device("CUDA")
    with pytest.raises(trtgraft.Error, match="GPU"):
        backend.run_model(DOUBLE, [np.uint8([1])])


def test_bad_calls_are_named():
    assert not backend.supports_device("CPU")
    with pytest.raises(trtgraft.Error, match="cannot run on 'CPU'"):
        backend.prepare(DOUBLE, "CPU")
    with pytest.raises(trtgraft.Error, match="precision"):
        backend.prepare(DOUBLE, precission="fp32")
    with pytest.raises(trtgraft.Error, match="takes 1 inputs, not 2"):
        backend.prepare(DOUBLE).run([1, 2])

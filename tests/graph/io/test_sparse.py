import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_attribute, make_sparse_tensor, make_sparse_tensor_value_info
from onnx.numpy_helper import from_array

from tests.support import parse, prove, save
from trtgraft.core.errors import InputError
from trtgraft.graph.io.load import load_model

HEAD = "(float[2,3] x, bool c) => (float[2,3] y)"
BRANCHES = """y = If(c) <then_branch = a () => (float[2,3] p) { p = Add(x, w) },
    else_branch = b () => (float[2,3] q) { q = Neg(x) }>"""
FEEDS = {"x": np.ones((2, 3), np.float32), "c": np.array(True)}


def sparse(indices=(1, 5), shape=(2, 3), values=(2, 3)):
    values = from_array(np.array(values, np.float32), "w")
    return make_sparse_tensor(values, from_array(np.array(indices, np.int64), "at"), shape)


def initializer(tensor):
    model = parse(f"{HEAD} {{ y = Add(x, w) }}")
    model.graph.sparse_initializer.append(tensor)
    return model


def declared(tensor):
    model = initializer(tensor)
    model.graph.value_info.append(make_sparse_tensor_value_info("w", 1, [2, 3]))
    return model


def in_a_branch(tensor):
    model = parse(f"{HEAD} {{ {BRANCHES} }}")
    model.graph.node[0].attribute[0].g.sparse_initializer.append(tensor)
    return model


def constant(tensor):
    model = parse(f"{HEAD} {{ w = Constant() {BRANCHES} }}")
    model.graph.node[0].attribute.append(make_attribute("sparse_value", tensor))
    return model


def in_a_function_called_twice(tensor):
    model = parse(f"""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g {HEAD} {{ w = local.f(x, c) unused = local.f(w, c) y = Min(w, unused) }}
        <domain: "local", opset_import: ["" : 17]> f (x, c) => (y) {{ {BRANCHES} }}""")
    model.functions[0].node[0].attribute[0].g.sparse_initializer.append(tensor)
    return model


@pytest.mark.parametrize(
    "place", [initializer, declared, in_a_branch, constant, in_a_function_called_twice]
)
def test_a_sparse_tensor_converts_wherever_it_is(place, level, tmp_path):
    assert prove(place(sparse()), tmp_path, level).run(FEEDS)["y"].tolist() == [
        [1, 3, 1],
        [1, 1, 4],
    ]


@pytest.mark.parametrize("tensor", [sparse([[0, 2], [1, 0]]), sparse([], values=[])])
def test_coordinates_and_no_values_are_read_as_onnx_runtime_reads_them(tensor, tmp_path):
    model = initializer(tensor)
    [expected] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, FEEDS)
    assert prove(model, tmp_path).run(FEEDS)["y"].tolist() == expected.tolist()


def test_a_large_one_joins_the_weights_file(tmp_path):
    model = parse("(float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }")
    model.graph.sparse_initializer.append(sparse([1, 4095], (64, 64)))
    proof = prove(model, tmp_path)
    assert proof.model.graph.initializer[0].data_location == onnx.TensorProto.EXTERNAL
    assert proof.run({"x": np.ones((1, 64), np.float32)})["y"].tolist() == [[0, 2, *[0] * 61, 3]]


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([1, 6]), "indices of sparse tensor 'w'"),
        (sparse([-1, 2]), "indices of sparse tensor 'w'"),
        (sparse([1]), "indices of sparse tensor 'w'"),
        (sparse([[0, 3], [1, 0]]), "indices of sparse tensor 'w'"),
        (sparse(shape=(-2, 3)), "indices of sparse tensor 'w'"),
        (sparse(shape=(2**20, 2**20)), "when dense"),
    ],
)
def test_a_bad_one_is_refused(tensor, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_model(save(initializer(tensor), tmp_path), tmp_path)

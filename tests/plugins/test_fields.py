import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import trtgraft_plugins
from tests.plugins import samples
from trtgraft_plugins import Cumulative, FieldError, Fill, LeakyRelu, PluginError


def through_onnx_and_json(plugin):
    node = helper.make_node(plugin.op_type, [], [], **json.loads(json.dumps(plugin.attributes())))
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return trtgraft_plugins.find(node.op_type).from_attributes(attributes)


@samples.seeded
@given(number=samples.int64s, double=st.floats(allow_nan=False))
def test_64_bit_values_survive(number, double):
    for plugin in (
        Fill("linspace", "int64", (1,), number, (number,)),
        Fill("normal", stream=number),
    ):
        assert through_onnx_and_json(plugin) == plugin
    alpha = through_onnx_and_json(LeakyRelu(double)).alpha
    assert struct.pack("d", alpha) == struct.pack("d", double)


@pytest.mark.parametrize("dims", [None, (), (0, 3)])
def test_no_dims_is_not_a_scalar(dims):
    plugin = through_onnx_and_json(Fill("uniform", dims=dims))
    assert plugin.dims == dims
    expected = [1] if dims is None else None
    assert plugin.attributes().get("tensorrt_plugin_shape_input_indices") == expected


def test_plain_and_numpy_values_are_taken():
    assert Cumulative.from_attributes({"axis": -1, "reverse": 1}) == Cumulative(-1, reverse=True)
    plugin = Fill("constant", "bool", np.array([2, 3]), np.True_)
    assert plugin == Fill("constant", "bool", (2, 3), 1)
    assert Fill(dtype="bfloat16", alpha=np.array(1.5, "bfloat16")[()]).alpha == 1.5


@pytest.mark.parametrize(
    ("spec", "attributes", "message"),
    [
        (LeakyRelu, {"alpha": "steep"}, "alpha must be a number, not 'steep'"),
        (LeakyRelu, {"slope": 1}, "no field slope. It has alpha"),
        (LeakyRelu, {"format_version": "2"}, "format_version is '2'"),
        (LeakyRelu, {"plugin_version": b"7"}, "plugin_version is '7'"),
        (Cumulative, {"operation": "mean"}, "one of 'sum', 'prod', 'max', 'min'"),
        (Cumulative, {"axis": 1.5}, "axis must be an int64"),
        (Cumulative, {"reverse": 2}, "reverse must be true or false"),
        (Fill, {"stream": str(2**63)}, "stream must be an int64"),
        (Fill, {"dims": [2, -1]}, "cannot be negative"),
        (Fill, {"dims": [1] * 9}, "the most is 8"),
        (Fill, {"dtype": "int32", "alpha": 2**31}, "int32 cannot hold"),
        (Fill, {"dtype": "int64", "alpha": "NaN"}, "int64 cannot hold"),
        (Fill, {"operation": "normal", "dtype": "int32"}, "floating-point"),
        (Fill, {"operation": "linspace", "dims": [2, 2]}, "a step for each of 2 axes"),
        (Fill, {"operation": "uniform", "beta": "Infinity"}, "finite"),
        (Fill, {"parameter_inputs": True}, "is for linspace"),
    ],
)
def test_a_bad_field_is_named(spec, attributes, message):
    with pytest.raises(FieldError, match=message):
        spec.from_attributes(attributes)


@pytest.mark.parametrize(
    ("plugin", "arrays", "message"),
    [
        (LeakyRelu(), [np.zeros(1, np.int32)], "must be float32 or float16 or bfloat16, not int32"),
        (Cumulative(2), [np.zeros((1, 1), np.int32)], "no axis 2"),
        (Fill("normal", dims=(1,)), [], "takes 1 input"),
        (Fill("normal", dims=(1,)), [np.zeros(1, np.int64)], "must hold 2"),
        (Fill(), [], "dims or one shape input"),
        (Fill(), [np.array([-1])], "cannot be negative"),
    ],
)
def test_bad_inputs_are_named(plugin, arrays, message):
    with pytest.raises(PluginError, match=message):
        plugin.reference(*arrays)


def test_an_op_type_has_one_owner():
    assert trtgraft_plugins.add(Fill) is Fill
    with pytest.raises(PluginError, match="is taken by"):
        trtgraft_plugins.add(type("Other", (Fill,), {}))
    assert trtgraft_plugins.find("Relu") is None

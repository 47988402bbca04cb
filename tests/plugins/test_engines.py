"""The adapter, against the real parser and builder."""

import numpy as np
import pytest
from onnx import helper

from tests.plugins import samples
from tests.plugins.device import Gpu, assert_same
from tests.plugins.example.twice import Twice
from trtgraft_plugins import Cumulative, Fill, LeakyRelu, parser_imports_plugins, register

trt = pytest.importorskip("tensorrt_rtx")
LOGGER = trt.Logger(trt.Logger.ERROR)
STATE = ("int64", [2])


def declare(name, dtype, shape):
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )


class Parsed:
    """One plugin node. An input is a type and a shape, in which "n" runs from 0 to 100000.

    A shape input is given as the shape of one more tensor.
    """

    def __init__(self, plugin, inputs, **attributes):
        if not parser_imports_plugins(trt, LOGGER):
            pytest.skip(f"the parser of TensorRT-RTX {trt.__version__} imports no plugins")
        self.shapes = {f"x{place}": shape for place, (_, shape) in enumerate(inputs)}
        names, nodes = list(self.shapes), []
        for place in plugin.shape_inputs:
            nodes.append(helper.make_node("Shape", [names[place]], ["dims"]))
            names[place] = "dims"
        nodes.append(
            helper.make_node(plugin.op_type, names, ["y"], **plugin.attributes() | attributes)
        )
        declared = [declare(name, *each) for name, each in zip(self.shapes, inputs, strict=True)]
        y = declare("y", plugin.dtype if isinstance(plugin, Fill) else inputs[0][0], None)
        graph = helper.make_graph(nodes, "g", declared, [y])
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        self.builder = trt.Builder(LOGGER)
        flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self.network = self.builder.create_network(flags)
        self.parser = trt.OnnxParser(self.network, LOGGER)
        self.accepted = self.parser.parse(model.SerializeToString())

    def build(self):
        config, profile = (
            self.builder.create_builder_config(),
            self.builder.create_optimization_profile(),
        )
        for name, shape in self.shapes.items():
            if "n" in shape:
                limits = ([n if size == "n" else size for size in shape] for n in (0, 50, 100_000))
                profile.set_shape(name, *limits)
        config.add_optimization_profile(profile)
        return self.builder.build_serialized_network(self.network, config)


@pytest.mark.builds
@pytest.mark.parametrize(
    ("plugin", "inputs", "dtype", "shape"),
    [
        (LeakyRelu(0.1), [("float32", [2, "n"])], "FLOAT", (2, -1)),
        (LeakyRelu(-1 / 3), [("bfloat16", [])], "BF16", ()),
        (Cumulative(-1, "max", True, True), [("float16", [2, "n"])], "HALF", (2, -1)),
        (Cumulative(0), [("int64", ["n", 3])], "INT64", (-1, 3)),
        (Fill("constant", "int64", (2, 3), 2**62 + 1), [], "INT64", (2, 3)),
        (Fill("constant", "int32", (), 7), [], "INT32", ()),
        (Fill("constant", "bool", None, 1), [("float32", [2, "n"])], "BOOL", (2, -1)),
        (Fill("linspace", "float32", None, 0.1, (1e-300,)), [("float32", ["n"])], "FLOAT", (-1,)),
        (
            Fill("linspace", "int64", parameter_inputs=True),
            [("int64", []), ("int64", [1]), ("float32", ["n"])],
            "INT64",
            (-1,),
        ),
        (Fill("uniform", "float16", (0, 4), stream=-(2**63)), [STATE], "HALF", (0, 4)),
        (Fill("normal", stream=2**63 - 1), [STATE, ("float32", ["n", 4])], "FLOAT", (-1, 4)),
        (Twice(0.5), [("float16", [3, "n"])], "HALF", (3, -1)),
        (Twice(0.5), [("float32", ["n", 3])], "FLOAT", (-1, 6)),
    ],
)
def test_an_engine_holds_the_plugin_and_its_exact_fields(plugin, inputs, dtype, shape):
    parsed = Parsed(plugin, inputs)
    assert parsed.accepted
    assert [layer.type for layer in parsed.network].count(trt.LayerType.PLUGIN_V3) == 1
    y = parsed.network.get_output(0)
    assert (y.dtype.name, tuple(y.shape)) == (dtype, shape)
    plan = parsed.build()
    assert plan is not None
    for text in (plugin.op_type, *plugin.serialize().values()):
        assert text.encode() + b"\0" in bytes(plan)


@pytest.mark.builds
def test_a_bad_field_fails_the_parse_and_is_named(capfd):
    assert not Parsed(Cumulative(), [("float32", [4])], operation="mean").accepted
    assert "operation must be one of" in capfd.readouterr().err


@pytest.mark.builds
@pytest.mark.parametrize(
    ("plugin", "dtype", "message"),
    [(LeakyRelu(), "int32", "must be float32 or"), (Cumulative(3), "int32", "has no axis 3")],
)
def test_a_bad_input_gives_no_engine_and_is_named(plugin, dtype, message, capfd):
    parsed = Parsed(plugin, [(dtype, [4])])
    assert not parsed.accepted or parsed.build() is None
    assert message in capfd.readouterr().err


@pytest.mark.builds
def test_the_engine_reserves_workspace_for_the_largest_shape(monkeypatch):
    asked, rule = [], Cumulative.workspace_size

    def workspace_size(self, shapes, dtypes):
        asked.extend(shapes)
        return rule(self, shapes, dtypes)

    monkeypatch.setattr(Cumulative, "workspace_size", workspace_size)
    assert Parsed(Cumulative(), [("float32", ["n", 3])]).build() is not None
    assert (100_000, 3) in asked


@pytest.mark.builds
def test_a_node_may_have_plain_attributes():
    plan = Parsed(LeakyRelu(), [("float32", [4])], alpha=0.3125).build()
    assert b"0.3125" in bytes(plan)


def create(plugin):
    """As TensorRT does when it loads an engine: from the fields that an instance serialises."""
    register(trt)
    register(trt)
    creator = trt.get_plugin_registry().get_creator(
        plugin.op_type, plugin.version, plugin.namespace
    )
    texts, kind = plugin.serialize().items(), trt.PluginFieldType.CHAR
    fields = [trt.PluginField(name, text.encode(), kind) for name, text in texts]
    built = creator.create_plugin("", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
    return creator.create_plugin("", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)


def test_the_creator_restores_what_was_serialised():
    plugin = Fill("normal", "bfloat16", (2**40, 0), 0.1, (1e-310,), stream=-(2**63) + 1)
    assert create(plugin).clone().plugin == plugin


@pytest.mark.gpu
def test_the_adapter_enqueues_from_tensorrt_s_descriptions():
    plugin = Cumulative(1, reverse=True)
    array = samples.exact_scan_input((3, 20_000), "float16", "sum")
    description = trt.PluginTensorDesc()
    description.dims, description.type = trt.Dims(array.shape), trt.DataType.HALF
    adapter, descriptions = create(plugin).attach_to_context(None), [description]
    with Gpu() as gpu:
        x, y = gpu.upload(array), gpu.empty(array.shape, array.dtype)
        workspace = gpu.empty([plugin.workspace_size([x.shape], [x.dtype])], np.uint8)
        adapter.on_shape_change(descriptions, descriptions)
        addresses = [x.address], [y.address], workspace.address
        adapter.enqueue(descriptions, descriptions, *addresses, gpu.stream)
        assert_same(gpu.read(y), plugin.reference(array)[0])

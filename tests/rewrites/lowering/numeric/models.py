"""Models of a few nodes, whose inputs and constants are given as arrays."""

import ml_dtypes
import numpy as np
import onnx

from tests.support import convert, prove
from trtgraft.graph.protos import onnx_type

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def integers(kind, *shape, seed=0):
    """Over the type's whole range, with its limits first."""
    info = ml_dtypes.iinfo(kind)
    wide = np.uint64 if np.dtype(kind) == np.uint64 else np.int64
    values = np.random.default_rng([seed, *shape]).integers(info.min, info.max, shape, wide, True)
    edges = [info.min, info.max, 0, 1][seed % 4 :][: values.size // 2]
    values.reshape(-1)[: len(edges)] = edges
    return values.astype(kind)


def model_of(body, inputs, outputs, opset=18, dynamic=None, **constants):
    """`outputs` maps names to types. `dynamic` names the sizes that are left open."""

    def shape(array):
        return [(dynamic or {}).get(size, size) for size in np.shape(array)]

    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} model () => () {{ {body} }}")
    graph, info = model.graph, onnx.helper.make_tensor_value_info
    graph.input.extend(info(n, onnx_type(np.asarray(x).dtype), shape(x)) for n, x in inputs.items())
    graph.output.extend(info(name, onnx_type(kind), None) for name, kind in outputs.items())
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    return model


def check(folder, level, body, inputs, outputs=None, **rest):
    model = model_of(body, inputs, outputs or {"y": "float32"}, **rest)
    return prove(model, folder, level, inputs=inputs)


def computed(folder, level, body, inputs, outputs, **rest):
    """For forms that ONNX Runtime lacks or rounds: the outputs in the model's own types."""
    proof = convert(model_of(body, inputs, outputs, **rest), folder, level, inputs=inputs)
    return {name: y.astype(outputs[name]) for name, y in proof.run(inputs).items()}

"""Try a model of vendors' operators against the NumPy references of their rules."""

import onnx

from tests.rewrites.trials import holds
from trtgraft.validate.oracle import Oracle

DOMAINS = '"TRT" : 1, "trt" : 1, "mmdeploy" : 1, "mmcv" : 1, "com.microsoft" : 1'


def model_of(inputs, outputs, body, opset=11, **constants):
    """`outputs` lists names, each after its type if that is not float."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, {DOMAINS}]>'
    model = onnx.parser.parse_model(f"{header} model ({inputs}) => () {{ {body} }}")
    for *kind, name in map(str.split, outputs.split(",")):
        number = onnx.TensorProto.DataType.Value((kind or ["float"])[0].upper())
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, number, None))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in constants.items())
    return model


def agrees(model, folder, level="graph", tolerance=1e-4, **rest):
    oracle = Oracle(model, folder)
    rest = {"reference": lambda feeds: oracle.run(feeds).values(), "trials": 12, **rest}
    proof = holds(model, folder, level, tolerance=tolerance, **rest)
    assert not any(node.domain for node in proof.model.graph.node)
    return proof

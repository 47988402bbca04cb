"""Write many forms of an operator as one model."""

import numpy as np
import onnx
import onnx.shape_inference
from onnx.reference import ReferenceEvaluator

from tests import support
from tests.support import parse, prove
from trtgraft.validate.oracle import Oracle


def model_of(inputs, nodes, opset=22, **constants):
    """Every tensor whose name starts with `y` is an output. Its type and rank are inferred."""
    body = nodes if isinstance(nodes, str) else "\n".join(nodes)
    model = parse(f"({inputs}) => () {{ {body} }}", opset)
    model.ir_version = 10
    for name, values in constants.items():
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == float else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for info in onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info:
        if info.name.startswith("y"):
            for dim in info.type.tensor_type.shape.dim:
                dim.Clear()
            model.graph.output.append(info)
    return model


def lowered(op, model, folder, level="graph", **options):
    """Prove the model, and that no `op` is left in it."""
    proof = prove(model, folder, level, **options)
    assert op not in proof.ops
    return proof


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def rewritten(model, folder, **options):
    """For a model that ONNX Runtime cannot run, so that the test brings its own reference."""
    return support.lowered(model, folder, **options).model


def like_the_specification(model, folder, feeds, tolerance=1e-5):
    """Judge the rewritten model by onnx.reference, where ONNX Runtime lacks the form or errs."""
    result = rewritten(model, folder, inputs=feeds)
    assert result.graph.node != model.graph.node
    got = Oracle(result, folder).run(feeds).values()
    for mine, expected in zip(got, ReferenceEvaluator(model).run(None, feeds), strict=True):
        assert mine.shape == expected.shape
        np.testing.assert_allclose(mine, expected, rtol=tolerance, atol=tolerance)

"""Models as ONNX Runtime's own optimiser and quantisers leave them."""

import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from tests.rewrites.lowering.numeric.models import floats, model_of
from tests.support import prove, save

INPUTS = {"x": floats(2, 3, 8, 8)}
NETWORK = """
    c1 = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r1 = Relu(c1)
    c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2, b1)  r2 = LeakyRelu<alpha = 0.2>(c2)
    sum = Add(r1, r2)  gate = Sigmoid(sum)  gated = Mul(sum, gate)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(gated)
    both = Concat<axis = 1>(pooled, pooled)  mean = GlobalAveragePool(both)  flat = Flatten(mean)
    hidden = Gemm(flat, w3, b1)  active = Relu(hidden)  y = MatMul(active, w4)"""


@pytest.fixture
def original(tmp_path):
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 8, 3, 3), "w3": (16, 8), "w4": (8, 4)}
    weights = {name: floats(*shape) / 2 for name, shape in shapes.items()}
    model = model_of(NETWORK, INPUTS, {"y": "float32"}, opset=13, **weights)
    return save(onnx.shape_inference.infer_shapes(model), tmp_path, "original.onnx")


def optimised(path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    return onnx.load(options.optimized_model_filepath)


def operators(model):
    return {node.op_type for node in model.graph.node}


def test_optimised(original, level, tmp_path):
    model = optimised(original)
    assert operators(model) >= {"FusedConv", "FusedGemm", "QuickGelu"}
    prove(model, tmp_path, level, inputs=INPUTS)


def test_quantised_dynamically_then_optimised(original, level, tmp_path):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_dynamic(original, path, weight_type=QuantType.QUInt8)
    model = optimised(path)
    assert operators(model) >= {"ConvInteger", "DynamicQuantizeMatMul"}
    prove(model, tmp_path, level, inputs=INPUTS)


def test_a_dynamically_quantised_lstm(level, tmp_path):
    body = 'y, h, c = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r, b, "", h0)'
    inputs = {"x": floats(7, 1, 3), "h0": floats(2, 1, 4)}
    weights = {"w": floats(2, 16, 3), "r": floats(2, 16, 4), "b": floats(2, 32)}
    model = model_of(body, inputs, dict.fromkeys("yhc", "float32"), 13, {7: "steps"}, **weights)
    path = tmp_path / "quantised.onnx"
    source = onnx.shape_inference.infer_shapes(model)
    quantization.quantize_dynamic(source, path, per_channel=True, reduce_range=True)
    assert operators(onnx.load(path)) == {"DynamicQuantizeLSTM"}
    prove(onnx.load(path), tmp_path, level, inputs=inputs)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._samples = iter([INPUTS])

    def get_next(self):
        return next(self._samples, None)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_quantised_statically(form, symmetric, original, level, tmp_path):
    path = tmp_path / "quantised.onnx"
    quantization.quantize_static(
        original,
        path,
        Calibration(),
        form,
        per_channel=True,
        reduce_range=True,  # or some CPUs saturate their own sums
        activation_type=QuantType.QUInt8,
        extra_options={"ActivationSymmetric": symmetric},
    )
    proof = prove(onnx.load(path), tmp_path, level, inputs=INPUTS)
    assert "QuantizeLinear" in proof.ops if symmetric else "float" in proof.report.warnings[0]

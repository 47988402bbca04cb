"""Write the models and data of suite.toml: python -m models.samples out"""

import sys
from pathlib import Path

import numpy as np
import onnx

from models.demo import demo_model

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'

_CLASSIFIER = """classifier (float[batch,3,16,16] image) => (float[batch,10] logits) {
    edges = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, filters)
    active = LeakyRelu<alpha = 0.1>(edges)
    flat = Flatten(active)
    logits = MatMul(flat, head) }"""

_POSITIONS = """positions (int64[batch,tokens] ids) => (float[batch,tokens,8] embedded)
<int64 padding = {0}, int64 axis = {1}> {
    padded = Equal(ids, padding)
    real = Not(padded)
    ones = Cast<to = 7>(real)
    counts = CumSum(ones, axis)
    places = Mul(counts, ones)
    embedded = Gather(table, places) }"""


def _with_weights(text: str, **shapes: tuple[int, ...]) -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(_HEADER + text), np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, 0.1, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def write_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(demo_model(), folder / "demo.onnx")
    (folder / "classifier.data").unlink(missing_ok=True)  # onnx would append to it
    classifier = _with_weights(_CLASSIFIER, filters=(8, 3, 3, 3), head=(512, 10))
    onnx.save(
        classifier,
        folder / "classifier.onnx",
        save_as_external_data=True,
        location="classifier.data",
    )
    onnx.save(_with_weights(_POSITIONS, table=(65, 8)), folder / "positions.onnx")
    np.savez(folder / "sentences.npz", ids=[[5, 9, 2, 7, 0, 0], [4, 4, 8, 1, 3, 6]])


if __name__ == "__main__":
    write_samples(Path(sys.argv[1]))

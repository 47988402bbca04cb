"""Print an engine's error on the unseen input: python -m benchmarks.zoo.unseen FOLDER/NAME.engine

stock.engine is built first: the untouched model through TensorRT's parser and builder.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

import trtgraft
from trtgraft.core.arrays import Array
from trtgraft.core.shapes import ShapeRange
from trtgraft.core.target import RTX
from trtgraft.engine.build import Network
from trtgraft.trt.flavour import import_tensorrt

STOCK = "stock.engine"


def relative_l2(outputs: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """Return the worst output's relative L2 error, which is infinite for NaN or another shape."""
    errors = []
    for name, want in expected.items():
        got, want = outputs[name].astype(np.float64), want.astype(np.float64)
        if got.shape != want.shape:
            return np.inf
        errors.append(np.linalg.norm(got - want) / (np.linalg.norm(want) + 1e-30))
    return np.inf if np.isnan(errors).any() else float(max(errors))


def build_stock(plan: Path) -> None:
    """The samples are the min, opt and max, in the order of their names."""
    samples = [np.load(path) for path in sorted(plan.parent.glob("samples/*.npz"))]
    spans = {name: ShapeRange(*(each[name].shape for each in samples)) for name in samples[0]}
    network = Network(import_tensorrt(RTX), onnx.load(plan.parent / "model.onnx"), plan.parent)
    for blocker in network.blockers:
        sys.exit(f"The parser refuses {blocker.op}: {' '.join(blocker.why.split())}")
    network.build(
        [{name: span for name, span in spans.items() if span.min != span.max}], "tf32", plan
    )


def main(plan: Path) -> None:
    if plan.name == STOCK:
        build_stock(plan)
    outputs = trtgraft.load(plan, tensorrt="rtx").run(dict(np.load(plan.parent / "unseen.npz")))
    print(relative_l2(outputs, np.load(plan.parent / "expected.npz")))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

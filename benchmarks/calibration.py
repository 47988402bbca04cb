"""How far planted faults move real models: python -m benchmarks.calibration out

Each fault changes one node. The figure is what the validator judges: max |error| / max |reference|,
in ONNX Runtime, so it needs no GPU.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from benchmarks.real_models import DIMS
from trtgraft.core.options import Options
from trtgraft.core.profile import resolve_profile
from trtgraft.graph.io.load import load_model
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.compare import distance, signal_of
from trtgraft.validate.inputs.generate import generate_inputs
from trtgraft.validate.oracle import Oracle


def setting(name: str, value: float) -> Callable[[onnx.NodeProto], None]:
    def plant(node: onnx.NodeProto) -> None:
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        node.ClearField("attribute")
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])

    return plant


def becoming(op: str) -> Callable[[onnx.NodeProto], None]:
    return lambda node: setattr(node, "op_type", op)


FAULTS = [
    ("minilm", "Erf", "one GELU's Erf becomes Tanh", becoming("Tanh")),
    ("roberta", "CumSum", "the position CumSum becomes exclusive", setting("exclusive", 1)),
    ("detr", "CumSum", "one position CumSum is reversed", setting("reverse", 1)),
    ("hifigan", "LeakyRelu", "one slope of 69 becomes 0.2, from 0.1", setting("alpha", 0.2)),
    ("hifigan", "LeakyRelu", "one slope of 69 becomes 0.11", setting("alpha", 0.11)),
]


def effect(path: Path, op: str, plant: Callable[[onnx.NodeProto], None], folder: Path) -> float:
    model = load_model(path, folder)
    profile = resolve_profile(model.inputs, (), Options.parse({"dims": DIMS[path.stem]}), [], "")
    feeds = generate_inputs(Surgery(model.proto, folder), model.inputs, profile, "opt", 0)
    want = Oracle(model.proto, folder).run(feeds)
    nodes = [node for node in model.proto.graph.node if node.op_type == op]
    plant(nodes[len(nodes) // 2])
    got = Oracle(model.proto, folder).run(feeds)
    return max(distance(got[name], want[name]) / signal_of(want[name]) for name in want)


def main(models: Path) -> None:
    print("| Model | Fault | Error / signal |\n|---|---|---|")
    for name, op, description, plant in FAULTS:
        with tempfile.TemporaryDirectory() as folder:
            share = effect(models / f"{name}.onnx", op, plant, Path(folder))
        print(f"| {name} | {description} | {share:.1e} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

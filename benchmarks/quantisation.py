"""INT8 and FP8 beside FP16, with real weights: python -m benchmarks.quantisation out

The folder holds what benchmarks.quantisation_data writes. The cosines are those of test inputs that
the conversion never saw. They are the engine's on a GPU, and with none they are emulated.
"""

import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import trtgraft
from trtgraft.core.arrays import Feeds
from trtgraft.core.precision import Quantisation
from trtgraft.graph.io.load import load_model
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle

DIMS = {
    "minilm": {"batch_size": "1:2:4", "sequence_length": "4:16:64"},
    "resnet18": {"batch": "1:2:4"},
}
TARGETS = (("minilm", "int8"), ("minilm", "fp8"), ("resnet18", "fp8"))
LEAST_COSINE, LARGEST_SHARE = 0.99, 0.65
COLUMNS = (
    *("Model", "Precision", "Layers: quantised, weights only, FP16", "Cosine: least, mean"),
    *("Plan, MB", "FP16 plan, MB", "Share, embeddings aside", "Figures", "Targets"),
)


def convert(model: Path, precision: str) -> tuple[Path, trtgraft.Report]:
    plan, samples = (
        model.with_name(model.stem + end) for end in (f".{precision}.engine", "-samples")
    )
    options = {"inputs": samples, "dims": DIMS[model.stem], "latency": False, "keep_failed": True}
    options |= {"save_onnx": plan.with_suffix(".onnx"), "report": plan.with_suffix(".json")}
    return plan, trtgraft.convert(model, plan, precision=precision, **options)


def on_the_cpu(path: Path, folder: Path) -> Callable[[Feeds], Feeds]:
    """Load a graph that rounds as its types say. A float model is left as it is."""
    model = load_model(path, Path(tempfile.mkdtemp(dir=folder)))
    return Oracle(emulated(model.proto)[0], model.folder).run


def cosines(model: Path, plan: Path, on_gpu: bool) -> list[float]:
    """Return one for each sentence or crop, over all of its values but for padding."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        reference, graph = on_the_cpu(model, Path(folder)), plan.with_suffix(".onnx")
        run = trtgraft.load(plan).run if on_gpu else on_the_cpu(graph, Path(folder))
        for path in sorted(model.with_name(f"{model.stem}-test").glob("*.npz")):
            feeds = dict(np.load(path))
            [(name, wanted)] = reference(feeds).items()
            lengths = feeds["attention_mask"].sum(1) if "attention_mask" in feeds else None
            for row, pair in enumerate(zip(run(feeds)[name], wanted, strict=True)):
                end = None if lengths is None else lengths[row]
                a, b = (each[:end].astype(np.float64).ravel() for each in pair)
                found.append(float(a @ b / np.linalg.norm(a) / np.linalg.norm(b)))
    return found


def embedding_bytes(model: Path) -> int:
    """Return the size, in FP16, of the tables that the model looks rows up in."""
    graph = onnx.load(model).graph
    tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    return sum(2 * math.prod(each.dims) for each in graph.initializer if each.name in tables)


def measure(model: Path, precision: str, half_size: int) -> bool:
    plan, report = convert(model, precision)
    on_gpu, size, tables = report.level == "engine", plan.stat().st_size, embedding_bytes(model)
    found, share = cosines(model, plan, on_gpu), (size - tables) / (half_size - tables)
    layers = (report.types and report.types.quantisation) or Quantisation()
    is_met = bool(report.passed) and min(found) >= LEAST_COSINE and share <= LARGEST_SHARE
    cells = (
        *(model.stem, str(report.precision)),
        f"{len(layers.scales or ())}, {len(layers.weights_only)}, {len(layers.kept)}",
        f"{min(found):.4f}, {np.mean(found):.4f}",
        *(f"{size / 1e6:.1f}", f"{half_size / 1e6:.1f}", f"{share:.3f}"),
        f"{report.target}, "
        + (f"run on {report.gpu}" if on_gpu else "cosines EMULATED on the CPU"),
        "met" if is_met else "MISSED",
    )
    print("|", " | ".join(cells), "|", flush=True)
    return is_met


def main(folder: Path) -> None:
    models = {name: path for name in DIMS if (path := folder / f"{name}.onnx").exists()}
    if not models:
        sys.exit(f"{folder} holds no model. Run: python -m benchmarks.quantisation_data {folder}")
    halves = {name: convert(path, "fp16")[0].stat().st_size for name, path in models.items()}
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    results = [
        measure(models[name], kind, halves[name]) for name, kind in TARGETS if name in models
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

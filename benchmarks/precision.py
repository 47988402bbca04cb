"""FP16 beside TF32 and a blanket cast, on the GPU: python -m benchmarks.precision out [NAME ...]

The folder holds what models/minilm.py and models/export.py write.
"""

import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import trtgraft
from benchmarks import timing
from benchmarks.blanket import blanket_cast
from benchmarks.real_models import opt_inputs
from trtgraft.core.arrays import Feeds

DIMS = {
    "minilm": {"batch_size": "1:4:8", "sequence_length": "4:128:512"},
    "resnet50": {"batch": "32"},
    "gpt2": {"batch": "1:4:4", "sequence": "4:128:128"},
    "roberta": {"batch": "1:4:4", "sequence": "4:128:256"},
    "hifigan": {"batch": "1", "frames": "8:200:200"},
}
# These engines wait on the host, whose speed differs by several per cent between loads and moments.
LOADS, ROUNDS = 3, 30
BUILDING = threading.Lock()  # this process has one TensorRT logger
COLUMNS = (
    *("Model", "Passed", "Worst error", "Least cosine", "FP16, ms", "Blanket, ms", "TF32, ms"),
    *("FP16 / blanket", "TF32 / FP16", "Plan size / TF32's", "Blanket's cosine"),
    *("FP16 / blanket, as CUDA graphs", "Blanket / itself"),
)


def convert(model: Path, precision: str, **options: Any) -> tuple[Path, trtgraft.Report]:
    data, plan = model.with_name(f"{model.stem}-inputs"), model.with_suffix(f".{precision}.engine")
    options |= {"inputs": data if data.exists() else None, "report": plan.with_suffix(".json")}
    options |= {"require": "engine", "keep_failed": True, "tensorrt": "rtx"}
    return plan, trtgraft.convert(model, plan, precision=precision, **options)


def prepare(model: Path) -> tuple[trtgraft.Report, list[Path]] | None:
    """Our plan, the blanket cast's and TF32's."""
    try:
        plan, report = convert(model, "fp16", dims=DIMS[model.stem], latency=False)
    except trtgraft.Error as problem:
        print(f"{model.stem}: {problem}")
        return None
    return report, [plan, *build_others(model, report)]


def build_others(model: Path, report: trtgraft.Report) -> list[Path]:
    original, plans = onnx.load(model), []
    for name, graph in (("blanket", blanket_cast(original, saturate=True)), ("tf32", original)):
        with BUILDING, tempfile.TemporaryDirectory(dir=model.parent) as folder:
            onnx.save(graph, path := Path(folder) / model.name)
            plan = timing.build_stock(path, report.profile)
            plans.append(plan.replace(model.with_suffix(f".{name}.stock")))
    return plans


def cosine(outputs: dict[str, Any], others: dict[str, Any]) -> float:
    pairs = [[run[name].astype(np.float64).ravel() for run in (outputs, others)] for name in others]
    return float(np.min([a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs]))


def load(model: Path, report: trtgraft.Report, plans: list[Path]) -> tuple[list[Any], Feeds]:
    engines, feeds = timing.in_parallel(timing.start, plans * LOADS), opt_inputs(model, report)
    timing.in_parallel(lambda engine: timing.warm_up(engine, feeds), engines)
    return engines, feeds


def row(
    model: Path, report: trtgraft.Report, plans: list[Path], engines: list[Any], feeds: Feeds
) -> list[str]:
    blanket_cosine = cosine(engines[1].run(feeds), engines[2].run(feeds))
    times = timing.race(engines, feeds, ROUNDS)
    ours, blanket, tf32 = (min(times[rival::3]) for rival in range(3))
    as_graphs = timing.race_as_graphs(engines)
    results = [o for check in report.checks if check.level == "engine" for o in check.outputs]
    error = report.types.error if report.types else None
    return [
        *(model.stem, str(report.passed), "-" if error is None else f"{error:.1e}"),
        f"{min((result.cosine or 0 for result in results), default=0):.6f}",
        *(f"{figure:.3f}" for figure in (ours, blanket, tf32, ours / blanket, tf32 / ours)),
        f"{plans[0].stat().st_size / plans[2].stat().st_size:.3f}",
        f"{blanket_cosine:.6f}",
        f"{min(as_graphs[0::3]) / min(as_graphs[1::3]):.3f}",
        f"{max(times[1::3]) / blanket:.3f}",
    ]


def compare(models: list[Path]) -> bool:
    prepared = zip(models, timing.in_parallel(prepare, models), strict=True)
    built = {model: result for model, result in prepared if result}
    loaded = timing.in_parallel(lambda model: load(model, *built[model]), list(built))
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for model, (engines, feeds) in zip(built, loaded, strict=True):
        cells = row(model, *built[model], engines, feeds)
        print("|", " | ".join(cells), "|", flush=True)
    return len(built) == len(models) and all(report.passed for report, _ in built.values())


def main(folder: Path, names: list[str]) -> None:
    names = names or [name for name in DIMS if (folder / f"{name}.onnx").exists()]
    models = [folder / f"{name}.onnx" for name in names]
    if not models or any(m.stem not in DIMS or not m.exists() for m in models):
        sys.exit(f"Name models that {folder} holds, among: {', '.join(DIMS)}.")
    timing.print_machine()
    sys.exit(0 if compare(models) else 1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])

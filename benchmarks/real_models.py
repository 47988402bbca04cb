"""Validate real models on the GPU, and time them beside stock: python -m benchmarks.real_models out

The folder holds what models/demo.py, models/minilm.py and models/export.py write.
"""

import sys
from pathlib import Path
from typing import Any

import trtgraft
from benchmarks import timing
from trtgraft.graph.io.load import load_model
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.inputs.generate import generate_inputs

DIMS = {
    "demo": {"batch": "1:2:4", "frames": "1:48000:96000"},
    "minilm": {"batch_size": "1:4:8", "sequence_length": "4:128:512"},
    "roberta": {"batch": "1:4:8", "sequence": "4:128:512"},
    "detr": {"batch": "1:1:2", "height": "224:512:640", "width": "224:672:800"},
    "hifigan": {"batch": "1:1:2", "frames": "8:200:400"},
}


def convert(model: Path) -> tuple[Path, trtgraft.Report]:
    data = model.with_name(f"{model.stem}-inputs")
    inputs = data if data.exists() else None
    report = model.with_suffix(".report.json")
    options: dict[str, Any] = {"require": "engine", "keep_failed": True, "report": report}
    return timing.build_ours(model, dims=DIMS[model.stem], inputs=inputs, **options)


def opt_inputs(path: Path, report: trtgraft.Report) -> dict[str, Any]:
    model = load_model(path, path.parent)
    return generate_inputs(
        Surgery(model.proto, model.folder), model.inputs, report.profile, "opt", 0
    )


def main(folder: Path) -> None:
    timing.print_machine()
    models = [path for name in DIMS if (path := folder / f"{name}.onnx").exists()]
    built = timing.in_parallel(convert, models)
    stocks = [timing.build_stock(m, r.profile) for m, (_, r) in zip(models, built, strict=True)]
    # Two loads of one plan can differ by several per cent, so each is loaded twice.
    plans = [p for (ours, _), stock in zip(built, stocks, strict=True) for p in (ours, stock) * 2]
    engines = timing.in_parallel(timing.start, plans)
    feeds = [opt_inputs(model, report) for model, (_, report) in zip(models, built, strict=True)]
    groups = [engines[start : start + 4] for start in range(0, len(engines), 4)]
    columns = ["Model", "Passed", "Worst error / signal", "Ours, ms", "Stock, ms", "Ours / stock"]
    print("|", " | ".join([*columns, "Stock / itself"]), "|\n" + "|---" * 7 + "|")
    for model, (_, report), group, inputs in zip(models, built, groups, feeds, strict=True):
        results = [o for check in report.checks if check.level == "engine" for o in check.outputs]
        worst = max((o.max_error or 0) / o.signal for o in results if o.signal)
        times = timing.race(group, inputs)
        ours, stock = min(times[::2]), min(times[1::2])
        figures = f"{worst:.1e} | {ours:.3f} | {stock:.3f} | {ours / stock:.3f}"
        figures += f" | {max(times[1::2]) / stock:.3f}"
        print(f"| {model.stem} | {report.passed} | {figures} |")
    sys.exit(max(report.exit_status for _, report in built))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Real models that stock TensorRT refuses: python -m benchmarks.refused_models out

The folder holds what models/piper.py, models/kokoro.py and models/minilm.py write.
"""

import sys
from pathlib import Path

import numpy as np

import trtgraft
from benchmarks import timing

# The model, its inputs and the precision.
RUNS = [
    ("piper", "piper-inputs", "tf32"),
    ("piper", "piper-inputs", "fp32"),
    ("kokoro", "kokoro-inputs", "tf32"),
    ("minilm-int8", "minilm-inputs", "tf32"),
]


def convert(folder: Path, name: str, inputs: str, precision: str) -> trtgraft.Report:
    plan = folder / f"{name}.{precision}.engine"
    return trtgraft.convert(
        folder / f"{name}.onnx",
        plan,
        inputs=folder / inputs,
        precision=precision,
        keep_failed=True,
        require="engine",
        report=plan.with_suffix(".report.json"),
    )


def main(folder: Path) -> None:
    timing.print_machine()
    runs = [run for run in RUNS if (folder / f"{run[0]}.onnx").exists()]
    reports = timing.in_parallel(lambda run: convert(folder, *run), runs)
    print("| Model | Precision | Exit status | Least SNR, dB | Least cosine |\n" + "|---" * 5 + "|")
    for (name, _, precision), report in zip(runs, reports, strict=True):
        results = [o for check in report.checks if check.level == "engine" for o in check.outputs]
        snr = min((o.snr for o in results if o.snr is not None), default=np.nan)
        cosine = min((o.cosine for o in results if o.cosine is not None), default=np.nan)
        print(f"| {name} | {precision} | {report.exit_status} | {snr:.0f} | {cosine:.4f} |")
    if (plan := folder / "piper.tf32.engine").exists():
        feeds = dict(np.load(folder / "piper-inputs" / "usual.npz"))
        (time,) = timing.race([timing.start(plan)], feeds)
        print(f"Piper, {feeds['input'].size} tokens, TF32: {time:.2f} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Peak memory by the number of samples: python -m benchmarks.sample_memory

Each row is one `trtgraft rewrite`, which reads, runs and compares every sample. The figure is the
largest resident set among the command's processes.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

SHAPE = (1, 3, 512, 512)
COUNTS = (4, 32, 256)
MODEL = f"""<ir_version: 8, opset_import: ["" : 17]>
    model (float{list(SHAPE)} x) => (float{list(SHAPE)} y) {{ y = LeakyRelu(x) }}"""
LOADER = """import glob, numpy
def load_data():
    return ({"x": numpy.load(path)} for path in sorted(glob.glob("samples/*.npy")))
"""


def peak_megabytes(folder: Path, *flags: str) -> float:
    command = [sys.executable, "-m", "trtgraft", "rewrite", "model.onnx", "-o", "out.onnx", *flags]
    child = subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    print("| Samples | Their size, MB | `--inputs`, MB | `--data-loader-script`, MB |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
        (folder / "loader.py").write_text(LOADER, encoding="utf-8")
        (folder / "samples").mkdir()
        for count in COUNTS:
            for number in range(count):
                np.save(folder / f"samples/{number}.npy", random.random(SHAPE, np.float32) - 0.5)
            files = peak_megabytes(folder, "--inputs", "samples")
            script = peak_megabytes(folder, "--data-loader-script", "loader.py")
            size = count * 4 * np.prod(SHAPE) / 1e6
            print(f"| {count} | {size:.0f} | {files:.0f} | {script:.0f} |", flush=True)


if __name__ == "__main__":
    main()

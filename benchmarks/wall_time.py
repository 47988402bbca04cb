"""Wall time beside Polygraphy, on MiniLM: python -m benchmarks.wall_time out/minilm.onnx"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 5
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
SHAPES = [
    word
    for corner, shape in (("min", "[1,4]"), ("opt", "[4,128]"), ("max", "[8,512]"))
    for word in (f"--trt-{corner}-shapes", *(f"{name}:{shape}" for name in INPUTS))
]


def seconds(command: list[str]) -> float:
    environment = {**os.environ, "POLYGRAPHY_USE_TENSORRT_RTX": "1"}
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - started


def main(model: str) -> None:
    ours, theirs = (str(Path(sys.executable).with_name(n)) for n in ("trtgraft", "polygraphy"))
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["convert", model, "-o", f"{folder}/model.engine", *SHAPES]
        commands = {
            "trtgraft convert --no-validate": [ours, *arguments, "--no-validate"],
            "polygraphy convert": [theirs, *arguments, "--tf32", "--convert-to", "trt"],
            "trtgraft --help": [ours, "--help"],
        }
        rounds = [[seconds(command) for command in commands.values()] for _ in range(RUNS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name}: {median:.2f} s")
    print(f"ours / Polygraphy: {medians[0] / medians[1]:.2f}")


if __name__ == "__main__":
    main(sys.argv[1])

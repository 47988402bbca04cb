"""Fetch Kokoro-82M, and make inputs for it: python models/kokoro.py out

Writes kokoro.onnx and kokoro-inputs/. The tokens and the style vectors are made up.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"


def fetch(folder: Path) -> None:
    (folder / "kokoro-inputs").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "kokoro.onnx")
    random = np.random.default_rng(0)
    for length in (8, 16):
        np.savez(
            folder / "kokoro-inputs" / f"{length}.npz",
            input_ids=[[0, *random.integers(43, 69, length - 2), 0]],
            style=random.normal(0, 0.1, (1, 256)),
            speed=[1.0],
        )


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))

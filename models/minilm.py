"""Fetch Xenova/all-MiniLM-L6-v2 and tokenise some sentences: python models/minilm.py out

Writes minilm.onnx, minilm-int8.onnx, and padded batches in minilm-inputs/. Needs the `dev` extra.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The ferry leaves at dawn if the fog has lifted.",
    "Why does bread go stale faster in the fridge?",
    "She tuned the cello twice, and the second string still drifted flat before the interval.",
    "Refund requested.",
    "A cumulative sum turns a list of durations into a list of start times.",
    "Heavy rain closed the pass, so the trucks waited in the valley until Thursday morning.",
    "Is there a pharmacy near the station?",
    "The committee postponed its vote on the new library, citing the cost of the roof.",
]
# Each is (sentences, padded length). The last fills every position, with real text.
BATCHES = {
    "short": (["Hello."], 4),
    "padded": (SENTENCES[:4], 128),
    "full": ([" ".join(SENTENCES[row:] * 40) for row in range(8)], 512),
}


def fetch(folder: Path) -> tuple[Path, Path]:
    model, inputs = folder / "minilm.onnx", folder / "minilm-inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), model)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    for name, (sentences, length) in BATCHES.items():
        tokenizer.enable_padding(length=length)
        tokenizer.enable_truncation(length)
        batch = tokenizer.encode_batch(sentences)
        np.savez(
            inputs / f"{name}.npz",
            input_ids=[text.ids for text in batch],
            attention_mask=[text.attention_mask for text in batch],
            token_type_ids=[text.type_ids for text in batch],
        )
    return model, inputs


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))
    quantised = hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx")
    shutil.copyfile(quantised, Path(sys.argv[1]) / "minilm-int8.onnx")

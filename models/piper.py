"""Fetch the Piper voice en_US-ljspeech-medium, and phonemes for it: python models/piper.py out

Writes piper.onnx, and piper-inputs/ with one .npz for each model-written sentence.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# In the IPA that eSpeak NG writes, which is what the voice was trained on.
SENTENCES = {
    "short": "həlˈoʊ.",  # noqa: RUF001
    "usual": "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ə bˈɪɡ kˈæt.",  # noqa: RUF001
    "long": "ðɪs vˈɔɪs ɹˈʌnz æz wˈʌn plˈeɪn ˈɛndʒɪn, ænd ˈɛvɹi sˈæmpəl ɪz tʃˈɛkt bᵻfˈoːɹ ɪt ʃˈɪps.",  # noqa: RUF001
}


def encode(phonemes: str, config: dict) -> dict[str, np.ndarray]:
    ids, settings = config["phoneme_id_map"], config["inference"]
    symbols = [symbol for phoneme in f"^{phonemes}" for symbol in (phoneme, "_")] + ["$"]
    tokens = [token for symbol in symbols for token in ids[symbol]]
    scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]
    return {
        "input": np.array([tokens]),
        "input_lengths": np.array([len(tokens)]),
        "scales": np.array(scales, np.float32),
    }


def fetch(folder: Path) -> Path:
    from huggingface_hub import hf_hub_download

    (folder / "piper-inputs").mkdir(parents=True, exist_ok=True)
    config = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    for name, phonemes in SENTENCES.items():
        np.savez(folder / "piper-inputs" / f"{name}.npz", **encode(phonemes, config))
    return Path(shutil.copyfile(hf_hub_download(REPOSITORY, VOICE), folder / "piper.onnx"))


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))

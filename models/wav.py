"""Turn Piper's output into sound: python models/wav.py speech.npz speech.wav"""

import sys
import wave
from pathlib import Path

import numpy as np

SAMPLE_RATE = 22050  # of the voice that piper.py fetches


def write_wav(outputs: Path, destination: Path) -> None:
    samples = np.clip(np.load(outputs)["output"].ravel(), -1, 1)
    with wave.open(str(destination), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(np.round(samples * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    write_wav(Path(sys.argv[1]), Path(sys.argv[2]))

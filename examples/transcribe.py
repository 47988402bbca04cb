"""Transcribe English speech: python -m examples.transcribe ENCODER DECODER SPEECH.wav

The engines are the encoder and the merged decoder of Xenova/whisper-tiny. The file holds up to 30
seconds, in 16-bit mono at 16 kHz. Needs the `transformers` package, for features and words.
"""

import sys
import wave
from itertools import islice, takewhile
from typing import Any

import numpy as np

import trtgraft
from examples.generate import greedy

PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


def transcript(encoder: Any, session: Any, path: str) -> str:
    from transformers import WhisperFeatureExtractor, WhisperTokenizer

    with wave.open(path) as file:
        rate, speech = file.getframerate(), np.frombuffer(file.readframes(-1), np.int16) / 2**15
    features = WhisperFeatureExtractor()(speech, sampling_rate=rate, return_tensors="np")
    once = {"encoder_hidden_states": encoder.run(dict(features))["last_hidden_state"]}
    words = WhisperTokenizer.from_pretrained("openai/whisper-tiny")
    tokens = islice(greedy(session, words.convert_tokens_to_ids(PROMPT), once), 200)
    return str(words.decode(list(takewhile(lambda token: token != words.eos_token_id, tokens))))


if __name__ == "__main__":
    encoder, decoder = map(trtgraft.load, sys.argv[1:3])
    print(transcript(encoder, decoder.session(), sys.argv[3]))

"""A folder that holds a small file under each name that the docs use."""

import shutil

import numpy as np

from models.demo import demo_model
from tests.decoders import decoder
from tests.docs.pages import ROOT, examples_of
from tests.reports import model_report, suite_report
from tests.support import save
from trtgraft.report.json import to_json

MODEL = """(float[batch,8] x) => (float[batch,8] wave) {
    t = LeakyRelu(x) wave = Add(t, x) }"""
CLASSIFIER = "(float[batch,8] x) => (float[batch,8] logits) { logits = LeakyRelu(x) }"
VOCODER = "(float[1,frames] mel) => (float[1,frames] wave) { wave = Tanh(mel) }"
PIPER = "(float[1,phonemes] input) => (float[1,phonemes] output) { output = Tanh(input) }"

# For a page that uses one of these and does not make it.
ENGINES = {
    "model.engine": "trtgraft convert model.onnx --inputs samples --no-validate",
    "out/demo.engine": "trtgraft convert out/demo.onnx --dim batch=1:2:4 --dim frames=1:100:400 "
    "--no-validate",
}

# What the Python snippets use and do not define.
PRELUDE = """
import numpy, onnx
from trtgraft.graph.builder import Builder
from trtgraft.rewrites.rule import Outcome, Rule
model = onnx.load("model.onnx")
x = array = numpy.ones((2, 8), numpy.float32)
"""


def fill(folder):
    shutil.copytree(ROOT / "models", folder / "models")
    for name in ("docs", "samples", "data/photos", "out/piper-inputs"):
        (folder / name).mkdir(parents=True)
    models = {
        "model.onnx": MODEL,
        "decoder.onnx": decoder(),
        "vocoder.onnx": VOCODER,
        "models/vocoder.onnx": VOCODER,
        "models/classifier.onnx": CLASSIFIER,
        "out/piper.onnx": PIPER,
        "out/demo.onnx": demo_model(),
    }
    for name, model in models.items():
        save(model, folder, name)

    random = np.random.default_rng(0)
    for batch in (1, 2, 4):
        for name in ("samples", "data/photos"):
            np.savez(folder / name / f"{batch}.npz", x=random.normal(size=(batch, 8)))
    np.savez(folder / "out/piper-inputs/usual.npz", input=random.normal(size=(1, 9)))
    np.savez(folder / "out/speech.npz", output=np.zeros(9))  # which only a GPU can make

    [suite] = (e.text for e in examples_of(ROOT / "docs/ci.md") if e.language == "toml")
    untimed = suite.replace("[defaults]", "[defaults]\nlatency = false")  # tests share the GPU
    (folder / "suite.toml").write_text(untimed)
    for name in "ab":
        shard = suite_report(model_report(name), roster=["a", "b"])
        (folder / f"{name}.json").write_text(to_json(shard))

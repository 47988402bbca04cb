import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import trtgraft
from tests.support import convert, prove
from trtgraft.graph.protos import spec_of

FOLDER = Path(__file__).parent / "cases"
NEED_FLOAT64 = ["cumsum_double_phase", "double_large_constant"]
OTHERS = sorted({path.stem for path in FOLDER.glob("*.onnxtxt")} - {*NEED_FLOAT64})


def hints_for(name):
    path = FOLDER / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def load_case(name):
    model = onnx.parser.parse_model((FOLDER / f"{name}.onnxtxt").read_text())
    hints = hints_for(name)
    corners = ("min", "opt", "max")
    return model, [draw(model, hints, corner, seed) for seed, corner in enumerate(corners)]


def draw(model, hints, corner, seed):
    random, feeds = np.random.default_rng(seed), {}
    for spec in map(spec_of, model.graph.input):
        shape = hints.get("shapes", {}).get(spec.name, {}).get(corner, spec.shape)
        is_float = "float" in spec.dtype
        usual = (-1, 1) if is_float else (0, 1) if spec.dtype == "bool" else (0, 5)
        low, high = hints.get("ranges", {}).get(spec.name, usual)
        drawn = (
            random.uniform(low, high, shape) if is_float else random.integers(low, high + 1, shape)
        )
        feeds[spec.name] = np.asarray(hints.get("values", {}).get(spec.name, drawn), spec.dtype)
    return feeds


def test_every_set_of_hints_has_its_model():
    assert {path.stem for path in FOLDER.glob("*.json")} <= {*OTHERS, *NEED_FLOAT64}


@pytest.mark.parametrize("name", OTHERS)
def test_a_case_converts_to_one_plain_engine(name, level, tmp_path):
    model, inputs = load_case(name)
    proof = prove(model, tmp_path, level, inputs=inputs)
    assert not proof.manifest.staged and not proof.manifest.plugins
    for output, values in hints_for(name).get("expected", {}).items():
        limit = 5e-3 if level == "engine" else 1e-4  # The engine's products are in TF32.
        np.testing.assert_allclose(proof.run(inputs[0])[output], values, limit, limit)


@pytest.mark.parametrize("name", NEED_FLOAT64)
def test_a_case_that_needs_float64_matches_or_says_so(name, level, tmp_path):
    model, inputs = load_case(name)
    try:
        report = convert(model, tmp_path, level, inputs=inputs).report
    except trtgraft.Error as refusal:
        assert refusal.exit_status == 3 and "float64" in str(refusal)
    else:
        assert report.passed or (report.exit_status == 1 and "float64" in str(report.warnings))

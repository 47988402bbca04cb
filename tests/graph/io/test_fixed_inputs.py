import numpy as np
import pytest

import trtgraft
from tests.support import cli, convert, prove, save
from trtgraft.core.errors import InputError
from trtgraft.core.options import Options

SWITCHED = """(float[n] x, bool[1] go, int64 rate, float[2] gain) => (float[n] y) {
    f = Cast<to = 1>(rate) g = ReduceSum<keepdims = 0>(gain)
    y = If(go) <then_branch = p () => (u) { u = Mul(x, f) },
                else_branch = q () => (v) { v = Mul(x, g) }> }"""
FIXED = ["go=True", "rate = 3", "gain=0.5,2"]


@pytest.mark.parametrize("fix", [FIXED, {"go": np.array([True]), "rate": 3, "gain": (0.5, 2)}])
def test_a_fixed_input_is_a_constant_for_the_engine_and_the_reference(fix, tmp_path):
    proof = prove(SWITCHED, tmp_path, dims={"n": "1:2:3"}, fix=fix)
    assert [info.name for info in proof.model.graph.input] == ["x"] and "If" not in proof.ops
    assert proof.run({"x": np.array([1.0, 2.0])})["y"].tolist() == [3, 6]


def test_samples_for_the_other_branch_do_not_set_the_profile(tmp_path):
    rest = {"rate": 2, "gain": [1, 1]}
    inputs = [{"x": np.arange(n) + 1, "go": [n < 9], **rest} for n in (2, 9)]
    proof = prove(SWITCHED, tmp_path, inputs=[*inputs, {"x": np.ones(4), **rest}], fix="go=1")
    assert proof.report.profile["x"].max == (4,)
    assert "1 sample(s) that contradict --fix: sample 2" in " ".join(proof.report.warnings)
    with pytest.raises(trtgraft.Error, match="Every sample"):
        convert(SWITCHED, tmp_path, inputs=inputs[1], fix="go=true")


@pytest.mark.parametrize(
    ("fix", "words"),
    [
        ("og=1", "no input 'og'"),
        ("rate=1.5", "does not suit the input 'rate', which is int64"),
        ("go=2", "does not suit"),
        ("gain=[1,2,3]", "does not suit"),
        ("gain=[[1],2]", "does not suit"),
        ("x=1", "does not suit"),
    ],
)
def test_a_value_that_the_input_cannot_take(fix, words, tmp_path):
    with pytest.raises(InputError, match=words):
        convert(SWITCHED, tmp_path, dims={"n": 2}, fix=fix)


@pytest.mark.parametrize("fix", ["go", "go=", "go=yes", "=1", ["a=1", "a=2"], {"a": float("nan")}])
def test_a_value_that_cannot_be_read(fix):
    with pytest.raises(InputError, match="--fix"):
        Options.parse({"fix": fix})


@pytest.mark.builds
def test_the_manifest_holds_the_values_for_validate_and_replay(tmp_path):
    model, engine = save(SWITCHED, tmp_path), tmp_path / "model.engine"
    flags = [word for entry in FIXED for word in ("--fix", entry)]
    assert cli("convert", model, "--dim", "n=1:2:3", *flags).returncode == 0
    assert cli("validate", model, engine, "--require", "build").returncode == 0
    replayed = prove(SWITCHED, tmp_path, replay=f"{engine}.json")
    assert replayed.result.recipe.fix == {"go": True, "rate": 3, "gain": [0.5, 2]}
    assert [info.name for info in replayed.model.graph.input] == ["x"]

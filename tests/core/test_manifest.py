import hashlib
import json
from pathlib import Path

import pytest

from trtgraft.core.errors import InputError
from trtgraft.core.manifest import read_manifest
from trtgraft.core.recipe import Recipe

# As release 0.1 wrote it. It must open in every later one.
SCHEMA_1 = {
    "schema": 1,
    "trtgraft": "0.1.0",
    "model_sha256": "0" * 64,
    "plan_sha256": hashlib.sha256(b"plan").hexdigest(),
    "target": {"flavour": "tensorrt-rtx", "version": "1.6.1.120", "imports_plugins": False},
    "precision": "fp32",
    "random": "seeded",
    "fixed_seed": True,
    "inputs": [{"name": "x", "dtype": "float64", "shape": ["n", None, 3]}],
    "outputs": [{"name": "y", "dtype": "float32", "shape": None}],
    "profiles": [{"x": {"min": [1, 1, 3], "opt": [2, 2, 3], "max": [4, 4, 3], "of_values": False}}],
    "interface_changes": [{"tensor": "x", "kind": "retyped", "to": "float32"}],
    "environment": {"NVIDIA_TF32_OVERRIDE": "0"},
    "lower": {"*": "plugin"},
    "plugins": ["TrtgraftFill"],
    "plugin_sources": [],
    "staged": True,
}


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "a.engine").write_bytes(b"plan")
    return tmp_path / "a.engine"


def test_schema_1_opens_whole(plan):
    Path(f"{plan}.json").write_text(json.dumps(SCHEMA_1))
    manifest = read_manifest(plan)
    assert json.loads(manifest.to_json()).items() >= SCHEMA_1.items()
    assert manifest.recipe == Recipe("fp32", lower={"*": "plugin"})


def test_a_plan_whose_publication_was_cut_short_still_opens(plan):
    Path(f"{plan}.json").write_text(json.dumps(SCHEMA_1 | {"plan_sha256": "old"}))
    Path(f"{plan}.json.new").write_text(json.dumps(SCHEMA_1))
    assert read_manifest(plan).plan_sha256 == SCHEMA_1["plan_sha256"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(SCHEMA_1 | {"plan_sha256": "other"}), "another plan"),
        (json.dumps(SCHEMA_1 | {"schema": 99}), "newer trtgraft"),
        (json.dumps(SCHEMA_1 | {"precision": 7}), "precision: input should be a valid string"),
        (json.dumps(SCHEMA_1 | {"bounds": [["n"]]}), "not a trtgraft manifest"),
        (json.dumps(SCHEMA_1 | {"profiles": []}), "no profile"),
        (json.dumps(SCHEMA_1 | {"target": {"flavour": "tensorrt", "version": "x"}}), "is called"),
        (json.dumps(SCHEMA_1 | {"target": {"flavour": "other", "version": "1.0"}}), "is called"),
        ("[]", "not a trtgraft manifest"),
        ("{", "not a trtgraft manifest"),
    ],
)
def test_a_wrong_manifest_is_refused(plan, text, message):
    Path(f"{plan}.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_manifest(plan)

"""Configs are read with Triton's own schema. test_server.py runs a server on them."""

import json
import runpy
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from types import SimpleNamespace

import pytest
from google.protobuf import text_format

from tests.support import cli, convert, save
from trtgraft.commands.export_triton import export_triton
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.files import sha256_of
from trtgraft.core.interface import InterfaceChange, TensorSpec
from trtgraft.core.job import Job
from trtgraft.core.manifest import Manifest, manifest_path, publish_engine, read_manifest
from trtgraft.core.options import Options
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Report
from trtgraft.core.shapes import ShapeRange
from trtgraft.core.target import RTX, STANDARD, Target

ODD = 'x:0,"größe"\\\n} input { name: "evil'
PLAIN = Manifest(
    trtgraft="0.1.0",
    model_sha256="",
    plan_sha256="",
    target=Target(STANDARD, "10.8.0"),
    precision="tf32",
    random="seeded",
    fixed_seed=False,
    inputs=(TensorSpec(ODD, "float64", ("n", "width")), TensorSpec("size", "int64", (2,))),
    outputs=(TensorSpec("y", "bfloat16", ("n", "width", None, 3)),),
    profiles=(
        {ODD: ShapeRange((1, 8), (2, 8), (4, 8)), "size": ShapeRange((1, 1), (2, 2), (3, 3), True)},
    ),
    interface_changes=(
        InterfaceChange(ODD, "retyped", "float32"),
        InterfaceChange("trtgraft_rng", "added", "int64[2]"),
        InterfaceChange("trtgraft_overflow", "added", "int32[1]"),
    ),
    environment={},
    plugins=(),
    staged=False,
    output_shapes={"y": (None, 8, None, 3)},
)


@cache
def schema():
    """Importing it by name would need gRPC, whose extra holds protobuf back."""
    try:
        path = distribution("tritonclient").locate_file("tritonclient/grpc/model_config_pb2.py")
    except PackageNotFoundError:
        pytest.skip("needs tritonclient, from the dev extra")
    return SimpleNamespace(**runpy.run_path(str(path)))


def read_config(home):
    return text_format.Parse((home / "config.pbtxt").read_text(), schema().ModelConfig())


def tensors(declared):
    return [(t.name, schema().DataType.Name(t.data_type), list(t.dims)) for t in declared]


def export(folder, manifest, plan=None, **fields):
    if plan is None:
        (plan := folder / "net.engine").write_bytes(b"plan")
    manifest_path(plan).write_text(replace(manifest, plan_sha256=sha256_of(plan)).to_json())
    report = Report("export-triton", str(plan))
    export_triton(
        Job("export-triton", engine=plan, output=folder / "repo", **fields), folder, report
    )
    return folder / "repo" / plan.stem, report


def test_a_plain_plan_is_declared_as_the_plan_has_it(tmp_path):
    home, report = export(tmp_path, PLAIN)
    config = read_config(home)
    assert (config.name, config.platform, config.max_batch_size) == ("net", "tensorrt_plan", 0)
    assert tensors(config.input) == [
        (ODD, "TYPE_FP32", [-1, 8]),
        ("size", "TYPE_INT64", [2]),
        ("trtgraft_rng", "TYPE_INT64", [2]),
    ]
    assert not any(tensor.is_shape_tensor for tensor in config.input)  # left for Triton to fill in
    assert tensors(config.output) == [
        ("y", "TYPE_BF16", [-1, 8, -1, 3]),
        ("trtgraft_overflow", "TYPE_INT32", [1]),
    ]
    assert (home / "1" / "model.plan").read_bytes() == (tmp_path / "net.engine").read_bytes()
    assert any("trtgraft_overflow is 0" in warning for warning in report.warnings)


def test_the_python_backend_declares_what_the_model_has(tmp_path):
    home, _ = export(tmp_path, PLAIN, python_backend=True)
    config = read_config(home)
    assert tensors(config.input)[0] == (ODD, "TYPE_FP64", [-1, 8])
    assert [(t.optional, t.is_shape_tensor) for t in config.input[1:]] == [
        (False, False),
        (True, False),
    ]
    assert tensors(config.output) == [("y", "TYPE_FP32", [-1, 8, -1, 3])]
    assert "evil" not in (home / "1" / "model.py").read_text()
    assert read_manifest(home / "1" / "model.plan").inputs == PLAIN.inputs


@pytest.mark.parametrize(
    "change",
    [
        {"target": Target(RTX, "1.6.1")},
        {"staged": True},
        {"plugins": ("TrtgraftFill",)},
        {"environment": {"NVIDIA_TF32_OVERRIDE": "0"}},
        {"output_shapes": {"y": ()}},
        {"inputs": (TensorSpec("x", "float8_e4m3fn", (2,)),)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_the_tensorrt_backend_cannot_load_goes_to_python(change, tmp_path):
    config = read_config(export(tmp_path, replace(PLAIN, **change))[0])
    assert (config.backend, config.platform) == ("python", "")
    assert all(tensor.dims for tensor in config.output)


def test_plugins_are_named_by_the_user_and_never_by_the_manifest(tmp_path):
    manifest = replace(PLAIN, plugins=("Twice",), recipe=Recipe(plugins=("theirs",)))
    with pytest.raises(InputError, match="--plugins"):
        export(tmp_path, manifest)
    home, _ = export(tmp_path, manifest, options=Options(plugins=('/a "b".py',)))
    assert json.loads(read_config(home).parameters["plugins"].string_value) == ['/a "b".py']


@pytest.mark.parametrize("name", ["", "..", "a/b", "a\\b", "C:b", "a\nb"])
def test_a_name_stays_in_the_repository(name, tmp_path):
    with pytest.raises(InputError, match="--name"):
        export(tmp_path, PLAIN, served_name=name)


def test_an_unknown_rank_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ConversionError, match="'y', which is float32 of unknown rank"):
        export(
            tmp_path,
            replace(PLAIN, outputs=(TensorSpec("y", "float32", None),), output_shapes={}),
            python_backend=True,
        )
    assert not (tmp_path / "repo").exists()


@pytest.mark.builds
def test_the_command(tmp_path):
    model = save("(float[n,3] x) => (float[n,3] y) { y = Relu(x) }", tmp_path)
    assert cli("convert", model, "--dim", "n=1:2:4", "--no-validate").returncode == 0
    result = cli("export-triton", tmp_path / "model.engine", "-o", tmp_path, "--name", "relu")
    assert result.returncode == 0, result.stderr
    assert tensors(read_config(tmp_path / "relu").input) == [("x", "TYPE_FP32", [-1, 3])]


def test_output_shapes_are_the_plans_whatever_the_model_says(level, tmp_path):
    text = """(float[n,m] x) => (float[1,7] stale, float[n,m] misnamed, float[a,b] vague) {
        stale = Neg(x) misnamed = Concat<axis = 1>(x, x) vague = ReduceMax<axes = [0]>(x) }"""
    proof = convert(text, tmp_path, level, dims={"n": "1:2:4", "m": "3"})
    plans = {"stale": (None, 3), "misnamed": (None, 6), "vague": (1, 3)}
    assert proof.manifest.output_shapes == plans
    if proof.engine:
        assert {name: y.shape for name, y in proof.engine._executor.outputs.items()} == plans
        return
    home, _ = export(tmp_path, replace(proof.manifest, target=PLAIN.target), proof.plan)
    assert [dims for _, _, dims in tensors(read_config(home).output)] == [[-1, 3], [-1, 6], [1, 3]]


def test_without_recorded_shapes_no_size_of_an_output_is_claimed(tmp_path):
    manifest = replace(PLAIN, output_shapes={})
    assert not read_config(export(tmp_path, manifest)[0]).output  # Triton reads them from the plan.
    [y] = read_config(export(tmp_path, manifest, python_backend=True)[0]).output
    assert y.dims == [-1] * 4


@pytest.mark.builds
def test_a_private_engine_stays_private_and_a_failed_one_is_named(tmp_path):
    proof = convert("(float[4] x) => (float[4] y) { y = Neg(x) }", tmp_path, "build")
    publish_engine(
        proof.plan, replace(proof.manifest, verdict="failed"), plan := tmp_path / "m.plan"
    )
    plan.chmod(0o600)
    job, report = Job("export-triton", engine=plan, output=tmp_path / "out"), Report("export", "m")
    export_triton(job, tmp_path, report)
    assert (tmp_path / "out/m/1/model.plan").stat().st_mode & 0o077 == 0
    assert "verdict was `failed`" in report.warnings[0]

"""An engine that cannot be used is bad input, whether or not there is a GPU to load it on."""

import json
import shutil

import pytest

from tests.bad_models import NEG
from tests.support import cli, convert, parse, save
from trtgraft.core.errors import InputError
from trtgraft.core.manifest import manifest_path, read_manifest
from trtgraft.core.target import RTX
from trtgraft.trt.flavour import import_tensorrt

pytestmark = pytest.mark.builds


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return convert(NEG, tmp_path_factory.mktemp("built"), "build")


@pytest.fixture
def plan(built, tmp_path):
    """With no manifest."""
    return shutil.copyfile(built.plan, tmp_path / "model.engine")


def refusal(plan, *flags):
    result = cli("validate", save(NEG, plan.parent), plan, *flags)
    assert result.returncode == 2, result.stderr
    [line] = [line for line in result.stderr.splitlines() if not line.endswith("...")]
    return line


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (parse(NEG).SerializeToString(), "another format"),
    ],
    ids=["empty", "lfs", "html", "model"],
)
def test_a_file_that_is_no_plan(plan, content, message):
    assert read_manifest(plan) is None
    plan.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_manifest(plan)


def test_a_plan_that_was_cut_short(plan):
    plan.write_bytes(plan.read_bytes()[:-1])
    assert "cut short" in refusal(plan)


@pytest.mark.gpu
def test_a_plan_that_only_tensorrt_finds_damaged(plan):
    plan.write_bytes(plan.read_bytes()[:4] + bytes(999))
    assert "damaged, or was built for another TensorRT or GPU" in refusal(plan)


@pytest.mark.gpu
@pytest.mark.parametrize("other", ["SM75", "SM80", "SM120"])
def test_a_plan_for_another_gpu_is_refused_or_right(other, plan):
    """TensorRT-RTX compiles as it loads, so it takes some such plans."""
    trt = import_tensorrt(RTX)
    builder = trt.api.Builder(trt.logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.api.OnnxParser(network, trt.logger)
    assert parser.parse(parse(NEG).SerializeToString())
    config.num_compute_capabilities = 1
    config.set_compute_capability(getattr(trt.api.ComputeCapability, other), 0)
    plan.write_bytes(builder.build_serialized_network(network, config))
    if trt.api.Runtime(trt.logger).deserialize_cuda_engine(plan.read_bytes()) is None:
        assert "built for another TensorRT or GPU" in refusal(plan)
    else:
        assert cli("validate", save(NEG, plan.parent), plan, "--require", "engine").returncode == 0


@pytest.mark.parametrize("flavour", ["tensorrt-rtx", "tensorrt"])
def test_a_plan_of_another_tensorrt(built, plan, flavour):
    fields = json.loads(built.manifest.to_json())
    fields["target"] = {"flavour": flavour, "version": "1.0.0.21"}
    manifest_path(plan).write_text(json.dumps(fields))
    assert f"pip install {flavour}==1.0.0.21" in refusal(plan, "--require", "build")

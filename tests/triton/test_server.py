"""Exported repositories in a real Triton. With no GPU, only the run of the plan is stood in for."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.peers import peer
from tests.support import convert
from tests.triton.server import RequestError, serving
from trtgraft.commands.export_triton import export_triton
from trtgraft.core.job import Job
from trtgraft.core.manifest import publish_engine
from trtgraft.core.report import Report

# `doubled` has a stale annotation: its width is 6.
MODEL = """(float[n,3] x, int64[2] ids, bool[2] flags, float16[2] half, float scale, float[2] parts)
    => (float[n,3] scaled, float[n,5] doubled, int64[2] next, bool[2] flipped, float16[2] minus,
        float total, int64[m] steps) <int64 zero = {0}, int64 one = {1}> {
    scaled = Mul(x, scale)
    doubled = Concat<axis = 1>(x, x)
    next = Add(ids, one)
    flipped = Not(flags)
    minus = Neg(half)
    total = ReduceSum<keepdims = 0>(parts)
    count = Cast<to = 7>(total)
    steps = Range(zero, count, one) }"""
ROWS = "(float[n,3] x) => (float[n,3] y) { y = Neg(x) }"
NOISE = "(float[64] x) => (float[64] y) { r = RandomUniformLike(x) y = Add(x, r) }"
FEEDS = {
    "x": np.arange(6, dtype=np.float32).reshape(2, 3),
    "ids": np.array([3, 2**40]),
    "flags": np.array([True, False]),
    "half": np.array([0.5, -2], np.float16),
    "scale": np.array([2], np.float32),
    "parts": np.array([1, 2], np.float32),
}
ON_CPU = pytest.param("cpu", marks=[pytest.mark.builds, pytest.mark.no_gpu])
ON_GPU = pytest.param("gpu", marks=pytest.mark.gpu)


@pytest.fixture(scope="module", params=[ON_CPU, ON_GPU])
def client(request, tmp_path_factory):
    peer("triton")
    folder = tmp_path_factory.mktemp("triton")
    examples = FEEDS | {"scale": np.float32(2)}
    models = {
        "model": (MODEL, {"dims": "n=1:2:4", "bound": "8", "inputs": examples}),
        "rows": (ROWS, {"dims": "n=0:2:4"}),
    }
    if request.param == "gpu":
        models |= {"noise": (NOISE, {})}
    for name, (text, options) in models.items():
        proof = convert(text, folder, "build", **options)
        publish_engine(proof.plan, proof.manifest, plan := folder / f"{name}.engine")
        job = Job("export-triton", engine=plan, output=folder / "repository")
        export_triton(job, folder, Report(job.command, name))
        if request.param == "cpu":
            _move_to_cpu(folder / "repository" / name, proof.model)
    with serving(folder / "repository", folder) as client:
        yield client


def _move_to_cpu(home, graph):
    config = home / "config.pbtxt"
    config.write_text(config.read_text().replace("KIND_GPU", "KIND_CPU"))
    (home / "1" / "model.py").rename(home / "1" / "exported.py")
    shutil.copyfile(Path(__file__).with_name("on_cpu.py"), home / "1" / "model.py")
    onnx.save(graph, home / "1" / "graph.onnx")


def test_every_value_arrives_and_returns_whole(client):
    outputs = client.infer("model", **FEEDS)
    assert {name: (y.dtype.name, y.tolist()) for name, y in outputs.items()} == {
        "scaled": ("float32", [[0, 2, 4], [6, 8, 10]]),
        "doubled": ("float32", [[0, 1, 2, 0, 1, 2], [3, 4, 5, 3, 4, 5]]),
        "next": ("int64", [4, 2**40 + 1]),
        "flipped": ("bool", [False, True]),
        "minus": ("float16", [-0.5, 2]),
        "total": ("float32", [3]),
        "steps": ("int64", [0, 1, 2]),
    }


@pytest.mark.parametrize("rows", [1, 4, 0])
def test_batches_of_other_sizes(client, rows):
    x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    np.testing.assert_array_equal(client.infer("rows", x=x)["y"], -x, strict=True)


def test_an_empty_output(client):
    outputs = client.infer("model", **FEEDS | {"parts": np.array([1, -1], np.float32)})
    assert (outputs["steps"].shape, outputs["next"][0]) == ((0,), 4)


def test_an_overflow_fails_only_its_own_request(client):
    with pytest.raises(RequestError, match="--bound"):
        client.infer("model", **FEEDS | {"parts": np.array([5, 6], np.float32)})
    assert client.infer("model", **FEEDS)["steps"].tolist() == [0, 1, 2]


def test_the_server_declares_the_plans_shapes(client):
    declared = {y["name"]: y["shape"] for y in client.ask("/v2/models/model")[0]["outputs"]}
    assert (declared["doubled"], declared["steps"], declared["total"]) == ([-1, 6], [-1], [1])


@pytest.mark.parametrize("client", [ON_GPU], indirect=True)
def test_noise_is_fresh_unless_the_client_sends_its_state(client):
    x, state = np.zeros(64, np.float32), np.array([7, 3])
    fresh = [client.infer("noise", x=x)["y"].tolist() for _ in range(2)]
    replayed = [client.infer("noise", x=x, trtgraft_rng=state)["y"].tolist() for _ in range(2)]
    assert fresh[0] != fresh[1] and replayed[0] == replayed[1] and len(set(replayed[0])) > 32

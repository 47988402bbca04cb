"""The fixed profile that `convert` adds. Without a GPU, engines are built but times are given."""

from dataclasses import dataclass

import numpy as np
import pytest

import trtgraft
from tests.rewrites.precision.halves import EmulatedDevice, with_weights
from tests.support import bench_for, request_for
from trtgraft.core.manifest import read_manifest
from trtgraft.core.speed import LoadTimes
from trtgraft.tuning.first_engine import first_engine

DOUBLE = "(float[n] x) => (float[n] y) { y = Add(x, x) }"


@dataclass
class ProfileDevice(EmulatedDevice):
    """An engine takes `ms`, or `fixed_ms` with two profiles, and then its outputs gain `fault`."""

    ms: float = 2.0
    fixed_ms: float = 1.0
    fault: float = 0.0

    def load(self, artifact, toolchain, kernels):
        run, fault = super().load(artifact, toolchain, kernels), np.float32(self.fault)
        fault *= len(artifact.profiles) - 1
        return lambda feeds: {name: y + fault for name, y in run(feeds).items()}

    def quickest(self, artifact, toolchain, feeds):
        return self.ms

    def race(self, artifacts, toolchain, shares):
        return [LoadTimes((self.fixed_ms if a.profiles[1:] else self.ms,) * 3) for a in artifacts]


def converted(folder, device, times=True, **options):
    workload, recipe, _ = request_for(DOUBLE, folder, **options or {"dims": "n=1:4:9"})
    bench = bench_for(workload, recipe, "build", device=device)
    best = first_engine(workload, recipe, bench, True, times, lambda: 0).best
    assert best.has_passed and best.at("graph")
    return best


@pytest.mark.builds
def test_a_faster_fixed_profile_follows_the_full_range_and_is_checked(tmp_path):
    best = converted(tmp_path, ProfileDevice())
    spans = [(each["x"].min, each["x"].max) for each in best.artifact.profiles]
    assert spans == [((1,), (9,)), ((4,), (4,))]
    assert {check.profile for check in best.at("engine")} == {0, 1}
    assert best.artifact.manifest.recipe.fixed_shapes == ({"x": (4,)},)


@pytest.mark.builds
@pytest.mark.parametrize(
    ("device", "given"),
    [
        (None, {}),
        (ProfileDevice(ms=0.2, fixed_ms=0.1), {}),
        (ProfileDevice(fixed_ms=1.97), {}),
        (ProfileDevice(fault=1), {}),
        (ProfileDevice(), {"times": False}),
        (ProfileDevice(), {"profiles": ["n=1:4:9", "n=7"]}),
    ],
    ids=["no GPU", "quick already", "no gain", "wrong", "--no-latency", "the user's own"],
)
def test_no_profile_is_added(device, given, tmp_path):
    assert not converted(tmp_path, device, **given).recipe.fixed_shapes


@pytest.mark.gpu
def test_a_replay_builds_the_profiles_that_were_chosen(tmp_path):
    text = """(float[n,2048] x) => (float[n,2048] y) {
        a = MatMul(x, w)  b = Relu(a)  c = MatMul(b, w)  d = Relu(c)  y = MatMul(d, w) }"""
    model, plans = with_weights(text, w=(2048, 2048)), [tmp_path / f"{n}.engine" for n in "ab"]
    assert trtgraft.convert(model, plans[0], dims="n=8191:8192:8192").passed
    assert trtgraft.convert(model, plans[1], replay=plans[0]).passed
    first, again = (read_manifest(plan).profiles for plan in plans)
    assert first == again and first[0]["x"].min == (8191, 2048)

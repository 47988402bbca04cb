"""The fixed profile that `convert` adds. Without a GPU, engines are built but times are given."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.rewrites.precision.halves import EmulatedDevice
from tests.support import bench_for, request_for
from trtgraft.compiler import on_device
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.speed import LoadTimes
from trtgraft.tuning import fixed_profile
from trtgraft.tuning.first_engine import first_engine
from trtgraft.tuning.outcome import Outcome

DOUBLE = "(float[n] x) => (float[n] y) { y = Add(x, x) }"


@pytest.fixture(autouse=True)
def on_any_machine(monkeypatch):
    """How long a build takes here must decide nothing."""
    monkeypatch.setattr(fixed_profile, "_CHEAP_SECONDS", 200)
    monkeypatch.setattr(fixed_profile, "_STARTING_SECONDS", 200)


@dataclass
class ProfileDevice(EmulatedDevice):
    """An engine takes `ms`, or `fixed_ms` with two profiles. Its outputs may gain `fault`."""

    ms: float = 2.0
    fixed_ms: float = 1.0
    fault: float = 0.0
    right_with: int = 1  # profiles

    def load(self, artifact, toolchain, kernels):
        run, fault = super().load(artifact, toolchain, kernels), np.float32(self.fault)
        fault *= len(artifact.profiles) != self.right_with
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


@pytest.mark.builds
def test_a_profile_in_which_no_case_can_be_judged_is_not_added(tmp_path, monkeypatch):
    monkeypatch.setattr(on_device, "_is_in", lambda profile, _: not _is_fixed(profile))
    assert not converted(tmp_path, ProfileDevice()).recipe.fixed_shapes


def _is_fixed(profile):
    return any(span.min == span.max for span in profile.values())


@pytest.mark.builds
def test_an_engine_that_is_slow_to_make_gets_no_second(tmp_path, monkeypatch):
    monkeypatch.setattr(fixed_profile, "_CHEAP_SECONDS", 0)
    monkeypatch.setattr(fixed_profile, "_CHEAP_SHARE", 0)
    assert not converted(tmp_path, ProfileDevice()).recipe.fixed_shapes


@pytest.mark.builds
def test_an_engine_that_failed_gets_no_second(tmp_path):
    workload, recipe, _ = request_for(DOUBLE, tmp_path, dims="n=1:4:9")
    bench = bench_for(workload, recipe, "build", device=ProfileDevice(fault=1, right_with=2))

    def search(bench):
        return Outcome(evaluate(workload, recipe, bench))

    best = fixed_profile.with_fixed_profile(workload, bench, search, lambda: 0).best
    assert best.verdict == "failed" and len([*workload.model.folder.glob("*.engine")]) == 1


@pytest.mark.gpu
def test_both_profiles_are_checked_on_the_gpu(tmp_path, monkeypatch):
    """The engines really race, but the verdict on their times is given."""
    monkeypatch.setattr(fixed_profile, "_LEAST_MS", 0)
    monkeypatch.setattr(fixed_profile, "_LEAST_GAIN", 0)
    monkeypatch.setattr(LoadTimes, "beats", lambda self, other: True)
    best = converted(tmp_path, Device())
    assert {check.profile for check in best.at("engine")} == {0, 1}

"""The device that runs and times a built engine."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from trtgraft.compiler.build import Artifact
from trtgraft.compiler.on_cpu import Runner
from trtgraft.compiler.race import mean_times
from trtgraft.compiler.toolchain import Toolchain
from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.progress import announce
from trtgraft.core.report import Latency
from trtgraft.core.speed import LoadTimes
from trtgraft.core.target import RTX, Kernels
from trtgraft.validate.cases import Case
from trtgraft.validate.conversation import Script, play
from trtgraft.validate.repeats import repeated

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

WARM_UP_RUNS = 10
PROFILE_WISH = "trtgraft_profile"  # In a case's feeds: the profile to use, if it serves them.
_RUNS = 100
_LOADS = 3


class Device:
    """The GPU. Its methods are called in TensorRT's process."""

    _preloaded: "Engine | None" = None

    def preload(self, artifact: Artifact, toolchain: Toolchain) -> "Engine":
        """Load an engine to ask it about itself. The next `load` returns it, which saves time."""
        self._preloaded = load_engine(artifact, toolchain, "first")
        return self._preloaded

    def load(self, artifact: Artifact, toolchain: Toolchain, kernels: Kernels) -> Runner:
        engine, self._preloaded = self._preloaded or load_engine(artifact, toolchain, kernels), None
        return partial(_run_case, engine)

    def converse(self, artifact: Artifact, toolchain: Toolchain, script: Script) -> list[Feeds]:
        """Play a script token by token, in a session like the ones that users get."""
        return play(script.token_by_token(), load_engine(artifact, toolchain).session())

    def time(self, artifact: Artifact, toolchain: Toolchain, feeds: Feeds) -> Latency:
        engine = load_engine(artifact, toolchain, "timed")
        announce("timing the engine")
        with engine._stopwatch(
            {spec.name: feeds[spec.name] for spec in engine.inputs}
        ) as stopwatch:
            return latency_of(stopwatch.times(WARM_UP_RUNS + _RUNS)[WARM_UP_RUNS:], feeds)

    def quickest(self, artifact: Artifact, toolchain: Toolchain, feeds: Feeds) -> float:
        """Return the least milliseconds of a few runs."""
        engine = load_engine(artifact, toolchain, "timed")
        with engine._stopwatch({spec.name: feeds[spec.name] for spec in engine.inputs}) as watch:
            return min(watch.times(WARM_UP_RUNS))

    def race(
        self, artifacts: Sequence[Artifact], toolchain: Toolchain, shares: Mapping[Case, float]
    ) -> list[LoadTimes]:
        """Time engines side by side, over several loads of each."""
        loads: list[list[float]] = []
        for _ in range(_LOADS):
            engines = (load_engine(each, toolchain, "timed") for each in artifacts)
            loads.append(mean_times([*engines], shares))
            results = [LoadTimes(times) for times in zip(*loads, strict=True)]
            if len(results) == 2 and results[0].is_far_from(results[1]):
                break
        return results


def load_engine(
    artifact: Artifact, toolchain: Toolchain, kernels: Kernels = "adaptive"
) -> "Engine":
    from trtgraft.runtime.loaded_engine import Engine  # A build needs none of the CUDA runtime.

    announce("loading the engine")
    choice = "rtx" if toolchain.target.flavour == RTX else "tensorrt"
    with toolchain.started(artifact.kernels_of or artifact.plan):
        return Engine(artifact.plan, artifact.manifest, choice, toolchain.plugins, kernels)


def _run_case(engine: "Engine", feeds: Feeds) -> Feeds:
    """Run on the inputs that the engine takes. A case may hold more."""
    engine._prefer(int(feeds[PROFILE_WISH]) if PROFILE_WISH in feeds else None)
    given = {name: feeds[name] for name in (RNG_INPUT, *(spec.name for spec in engine.inputs))}
    return repeated(partial(engine.run, given))


def latency_of(times: list[float], feeds: Feeds) -> Latency:
    shapes = {name: array.shape for name, array in feeds.items() if name != RNG_INPUT}
    return Latency(shapes, len(times), *np.percentile(times, (0, 50, 90, 99)).round(4).tolist())

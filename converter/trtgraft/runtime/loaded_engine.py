"""The public `Engine`, which runs a plan in the model's own names and types."""

import operator
import os
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import trtgraft_plugins
from trtgraft.core.arrays import check_names, conform
from trtgraft.core.errors import InputError, MachineError
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.core.manifest import Manifest
from trtgraft.core.overflow_flag import check_alarm
from trtgraft.core.shapes import Profile
from trtgraft.core.target import Kernels
from trtgraft.runtime.executor import Executor
from trtgraft.runtime.fast_path import Rerun
from trtgraft.runtime.stopwatch import Stopwatch
from trtgraft.runtime.views import is_on_gpu
from trtgraft.trt.extensions import load_extensions
from trtgraft.trt.flavour import (
    TF32_VARIABLE,
    TensorRT,
    choose_flavour,
    import_as_built,
    import_tensorrt,
)
from trtgraft.trt.gpu import require_gpu


class Engine:
    """An engine that is loaded on a GPU and ready to run. Get one from `trtgraft.load`."""

    def __init__(
        self,
        plan: Path,
        manifest: Manifest | None,
        tensorrt: str = "auto",
        plugins: Sequence[str] = (),
        kernels: Kernels = "adaptive",
    ) -> None:
        if manifest:
            _check_environment(manifest)
        trt = (
            import_as_built(manifest.target)
            if manifest
            else import_tensorrt(choose_flavour(tensorrt))
        )
        require_gpu("Running an engine")
        load_extensions(trt, plugins)
        if manifest and manifest.plugins:
            _register_plugins(trt, manifest)
        self._executor = executor = Executor(trt, plan, kernels, manifest)
        self._memory = executor.memory
        self._bounds = manifest.bounds if manifest else ()
        self._ranges = manifest.profiles[0] if manifest else {}
        self._lock = threading.Lock()
        self._rerun: Rerun | None = None
        self._next_rng = (0 if manifest and manifest.fixed_seed else secrets.randbits(63), 0)
        # An input that is also an output is renamed by the parser, always in this way.
        self._aliases: dict[str, str] = {
            f"__{n}": n for n in executor.outputs if f"__{n}" in executor.inputs
        }
        changes = manifest.interface_changes if manifest else ()
        self._aliases |= {c.to: c.tensor for c in changes if c.kind == "renamed"}
        self.takes_rng = RNG_INPUT in executor.inputs
        self._this_thread = threading.local()
        self.inputs = manifest.inputs if manifest else self._specs(executor.inputs)
        self.outputs = manifest.outputs if manifest else self._specs(executor.outputs)
        dtypes = {spec.name: spec.dtype for spec in self.inputs}
        executor.model_dtypes = {n: dtypes.get(self._alias(n), "") for n in executor.inputs}

    def _specs(self, specs: Mapping[str, TensorSpec]) -> tuple[TensorSpec, ...]:
        ours = (RNG_INPUT, OVERFLOW_OUTPUT)
        return tuple(replace(s, name=self._alias(n)) for n, s in specs.items() if n not in ours)

    def _alias(self, name: str) -> str:
        return self._aliases.get(name, name)

    @property
    def profile(self) -> Profile:
        """The range of each input, including ranges of one size, which TensorRT omits."""
        return self._ranges | {self._alias(n): span for n, span in self._executor.profile.items()}

    @property
    def last_rng(self) -> tuple[int, int] | None:
        """The (seed, offset) of the noise in the calling thread's latest run."""
        return getattr(self._this_thread, "rng", None)

    def run(self, feeds: Mapping[str, Any], rng: Sequence[int] | None = None) -> dict[str, Any]:
        """Run once. `rng=(seed, offset)`, such as an earlier `last_rng`, replays that run's noise.

        Feeds are NumPy arrays, DLPack tensors or objects with `__cuda_array_interface__`. If any is
        on the GPU it is used in place, and the outputs are DLPack tensors on the GPU, in the
        engine's own types. The thread's current GPU is left as it was.
        """
        with self._lock:
            previous = self._memory.enter()  # A context manager would slow the fast path.
            try:
                if self._rerun and (_views := self._rerun.bind(feeds)):
                    return self._rerun.run(self._noise_state(rng) if self.takes_rng else None)
                self._rerun, prepared = None, self._prepare(feeds, rng)
                results = self._executor.run(prepared)
                self._rerun = self._executor.rerun(prepared, results, self._alias)
            finally:
                self._memory.leave(previous)
        if OVERFLOW_OUTPUT in results:
            check_alarm(results.pop(OVERFLOW_OUTPUT).item(), self._bounds)
        outputs = {self._alias(name): tensor for name, tensor in results.items()}
        for spec in self.outputs:
            if isinstance(outputs[spec.name], np.ndarray) and spec.dtype != "undefined":
                outputs[spec.name] = outputs[spec.name].astype(spec.dtype, copy=False)
        return outputs

    @contextmanager
    def _stopwatch(self, feeds: Mapping[str, Any], as_graph: bool = False) -> Iterator[Stopwatch]:
        with self._lock:
            self._rerun = None
            self._executor.bind(self._prepare(feeds, None))
            with self._executor.stopwatch(as_graph) as stopwatch:
                yield stopwatch

    def _prepare(self, feeds: Mapping[str, Any], rng: Sequence[int] | None) -> dict[str, Any]:
        check_names(feeds.keys() - {RNG_INPUT}, self.inputs)
        typed = {spec.name: _conform(feeds[spec.name], spec) for spec in self.inputs}
        if self.takes_rng:
            typed[RNG_INPUT] = self._noise_state(feeds.get(RNG_INPUT) if rng is None else rng)
        return {name: typed[self._alias(name)] for name in self._executor.inputs}

    def _noise_state(self, given: Any) -> Any:
        if given is None:
            given = seed, offset = self._next_rng
            self._next_rng = (seed, offset + 1)
        try:
            seed, offset = map(operator.index, given)
        except (TypeError, ValueError):
            raise InputError(f"rng must be two integers, (seed, offset), not {given!r}.") from None
        self._this_thread.rng = (seed, offset)
        return np.array([seed % 2**64, offset % 2**64], np.uint64).view(np.int64)


def _register_plugins(trt: TensorRT, manifest: Manifest) -> None:
    """Register the engine's plugins. A manifest is never trusted to name code to import."""
    if missing := [op for op in manifest.plugins if trtgraft_plugins.find(op) is None]:
        raise InputError(
            f"The engine needs the plugin {missing[0]}.",
            "Pass what it was converted with as --plugins, or as `plugins`: "
            f"{', '.join(manifest.recipe.plugins)}",
        )
    if manifest.target.imports_plugins:
        trtgraft_plugins.register(trt.api)


def _conform(tensor: Any, spec: TensorSpec) -> Any:
    return tensor if is_on_gpu(tensor) else conform(tensor, spec)


def _check_environment(manifest: Manifest) -> None:
    wanted, actual = manifest.environment.get(TF32_VARIABLE), os.environ.get(TF32_VARIABLE)
    if wanted is not None and actual != wanted:
        raise MachineError(
            f"This strict FP32 engine runs only with {TF32_VARIABLE}={wanted}.",
            "Set that before the program starts.",
        )
    if wanted is None and actual is not None:
        raise MachineError(f"This engine was built without {TF32_VARIABLE}.", "Unset it.")

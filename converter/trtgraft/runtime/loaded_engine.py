"""The public `Engine`, which runs a plan in the model's own names and types."""

import operator
import os
import secrets
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import trtgraft_plugins
from trtgraft.core.arrays import check_names, conform
from trtgraft.core.errors import Error, InputError, MachineError
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.core.manifest import Manifest
from trtgraft.core.overflow_flag import check_alarm
from trtgraft.core.session import Session
from trtgraft.core.shapes import Profile
from trtgraft.core.target import Kernels
from trtgraft.runtime.cuda_graph import is_being_captured
from trtgraft.runtime.executor import Executor
from trtgraft.runtime.fast_path import Noise, Rerun, as_state
from trtgraft.runtime.given_outputs import fill
from trtgraft.runtime.gpu_carrier import GpuCarrier
from trtgraft.runtime.memory import handle_of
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
        if manifest:
            _check_plugins(trt, manifest)
        if manifest is None or manifest.plugins:
            trtgraft_plugins.register(trt.api)
        self._executor = executor = Executor(trt, plan, kernels, manifest)
        self._memory = executor.memory
        self._bounds = manifest.bounds if manifest else ()
        self._ranges = manifest.profiles if manifest else ({},) * len(executor.profiles)
        self._state = manifest.state if manifest else None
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
        weakref.finalize(self, _finish, executor)

    def _specs(self, specs: Mapping[str, TensorSpec]) -> tuple[TensorSpec, ...]:
        ours = (RNG_INPUT, OVERFLOW_OUTPUT)
        return tuple(replace(s, name=self._alias(n)) for n, s in specs.items() if n not in ours)

    def _alias(self, name: str) -> str:
        return self._aliases.get(name, name)

    @property
    def profiles(self) -> tuple[Profile, ...]:
        """For each profile, the inputs' ranges, with those of one size, which TensorRT omits."""
        return tuple(
            recorded | {self._alias(name): span for name, span in read.items()}
            for recorded, read in zip(self._ranges, self._executor.profiles, strict=True)
        )

    @property
    def profile(self) -> Profile:
        """The first of `profiles`."""
        return self.profiles[0]

    @property
    def last_rng(self) -> tuple[int, int] | None:
        """The (seed, offset) of the noise in the calling thread's latest run."""
        return getattr(self._this_thread, "rng", None)

    def run(
        self,
        feeds: Mapping[str, Any],
        rng: Sequence[int] | None = None,
        *,
        out: Mapping[str, Any] | None = None,
        stream: Any = None,
    ) -> dict[str, Any]:
        """Run once. `rng=(seed, offset)`, such as an earlier `last_rng`, replays that run's noise.

        Feeds are NumPy arrays, DLPack tensors or objects with `__cuda_array_interface__`. If any is
        on the GPU it is used in place, and the outputs are DLPack tensors on the GPU, in the
        engine's own types. `out` gives tensors to write outputs into. With `stream`, the run is
        ordered on that CUDA stream, and is not waited for unless the host needs a result.
        The thread's current GPU is left as it was.
        """
        memory, out, waits = self._memory, out or {}, stream is None
        with self._lock:
            previous = memory.enter()  # A context manager would slow the fast path.
            try:
                if not waits:
                    self._follow(handle := handle_of(stream))
                if (rerun := self._rerun) and (_held := rerun.bind(feeds, out, not waits)):
                    outputs = rerun.launch(self._noise(rng) if self.takes_rng else None, waits)
                    if waits and not rerun.confirm(feeds):
                        memory.wait()  # That run reads the tensors, even if they are now refused.
                        outputs = self._launch(feeds, self.last_rng, out, waits)
                else:
                    outputs = self._launch(feeds, rng, out, waits)
                outputs.update(out)
                if not waits:
                    if ours := {n: y for n, y in outputs.items() if n not in out and is_on_gpu(y)}:
                        outputs |= memory.handed_over(ours, stream)
                    memory.lead(handle)
                elif self.takes_rng and self._rerun:
                    self._rerun.wait(self._next_rng)
                else:
                    memory.wait()
            finally:
                memory.leave(previous)
        return outputs

    def _follow(self, stream: int) -> None:
        if self.takes_rng and is_being_captured(stream):
            raise InputError(
                "The engine draws noise, which a CUDA graph of yours could not renew.",
                "Call `run` outside the capture: it replays graphs of its own.",
            )
        self._memory.follow(stream)

    def session(self) -> Session:
        """Start a session, which keeps the model's state on the GPU from one step to the next.

        An engine serves any number of sessions, one step at a time.
        """
        if self._state is None:
            raise InputError(
                "The engine's manifest names no state.",
                "Convert again. If it is not a decoder's cache, name it: --state INPUT=OUTPUT.",
            )
        carrier = GpuCarrier(self, self._state)
        return Session(self._state, self.inputs, self.outputs, self.profiles, carrier)

    def _launch(
        self,
        feeds: Mapping[str, Any],
        rng: Sequence[int] | None,
        out: Mapping[str, Any],
        waits: bool,
    ) -> dict[str, Any]:
        """Start a run by the general path, and prepare the fast path for the next."""
        self._rerun, prepared, executor = None, self._prepare(feeds, rng), self._executor
        executor.bind(prepared)
        executor.enqueue()
        on_gpu = [is_on_gpu(x) for name, x in prepared.items() if name != RNG_INPUT]
        if waits or not all(on_gpu) or not executor.is_all_on_gpu:
            self._memory.wait()  # The run uses memory on the host, which may go at any time.
        results = executor.collect(any(on_gpu) or any(map(is_on_gpu, out.values())))
        if OVERFLOW_OUTPUT in results:
            check_alarm(results[OVERFLOW_OUTPUT].item(), self._bounds)
        outputs = {self._alias(n): y for n, y in results.items() if n != OVERFLOW_OUTPUT}
        for spec in self.outputs:
            if isinstance(outputs[spec.name], np.ndarray) and spec.dtype != "undefined":
                outputs[spec.name] = outputs[spec.name].astype(spec.dtype, copy=False)
        fill(out, outputs, self._memory)
        self._rerun = executor.rerun(prepared, results, self._alias, out)
        return outputs

    def _prefer(self, profile: int | None) -> None:
        self._executor.preferred_profile, self._rerun = profile, None

    @contextmanager
    def _stopwatch(self, feeds: Mapping[str, Any], as_graph: bool = False) -> Iterator[Stopwatch]:
        with self._lock:
            self._rerun = None
            self._executor.bind(self._prepare(feeds, None))
            with self._executor.stopwatch(as_graph) as stopwatch:
                yield stopwatch

    def _layer_times(self, feeds: Mapping[str, Any], runs: int) -> dict[str, float]:
        with self._stopwatch(feeds) as stopwatch:
            return self._executor.layer_times(lambda: stopwatch.times(runs))

    def _prepare(self, feeds: Mapping[str, Any], rng: Sequence[int] | None) -> dict[str, Any]:
        check_names(feeds.keys() - {RNG_INPUT}, self.inputs)
        typed = {spec.name: _conform(feeds[spec.name], spec) for spec in self.inputs}
        if self.takes_rng:
            typed[RNG_INPUT] = as_state(self._noise(feeds.get(RNG_INPUT) if rng is None else rng))
        return {name: typed[self._alias(name)] for name in self._executor.inputs}

    def _noise(self, given: Any) -> Noise:
        if given is None:
            noise = seed, offset = self._next_rng
            self._next_rng = (seed, offset + 1)
        else:
            noise = _two_integers(given)
        self._this_thread.rng = noise
        return noise


def _two_integers(rng: Any) -> Noise:
    try:
        seed, offset = map(operator.index, rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be two integers, (seed, offset), not {rng!r}.") from None
    return seed, offset


def _finish(executor: Executor) -> None:
    with suppress(Error):  # CUDA may have failed or shut down, and the caches only save time.
        executor.finish()


def _check_plugins(trt: TensorRT, manifest: Manifest) -> None:
    """Require the engine's plugins. A manifest is never trusted to name code to import."""
    loaded = {creator.name for creator in trt.api.get_plugin_registry().all_creators}
    if missing := [
        op for op in manifest.plugins if not (trtgraft_plugins.find(op) or op in loaded)
    ]:
        raise InputError(
            f"The engine needs the plugin {missing[0]}.",
            "Pass what it was converted with as --plugins, or as `plugins`: "
            f"{', '.join(manifest.recipe.plugins)}",
        )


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

"""Run a plain or a staged engine, in the plan's own names and types."""

import statistics
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.core.arrays import check_shape
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.core.manifest import Manifest, read_plan
from trtgraft.core.profile_sets import best_profile, outside, serves
from trtgraft.core.shapes import ShapeRange
from trtgraft.core.target import Kernels
from trtgraft.runtime.cuda_graph import CaptureError, CudaGraph
from trtgraft.runtime.fast_path import Given, Rerun
from trtgraft.runtime.memory import Memory
from trtgraft.runtime.stages import EngineStage, PluginStage, Stage
from trtgraft.runtime.stopwatch import Stopwatch
from trtgraft.runtime.tensors import Tensors
from trtgraft.runtime.views import is_on_gpu
from trtgraft.trt.archive import CpuModel, PluginCall, StoredStage, read_archive
from trtgraft.trt.flavour import TensorRT
from trtgraft_plugins import PluginError

_WIDEN = "Convert again with a wider range."


@contextmanager
def _plugin_errors() -> Iterator[None]:
    try:
        yield
    except PluginError as problem:
        raise ConversionError(str(problem)) from None


class Executor:
    """The stages of one engine, with the GPU memory and the stream that they share."""

    @_plugin_errors()
    def __init__(
        self,
        trt: TensorRT,
        plan: Path,
        kernels: Kernels = "adaptive",
        manifest: Manifest | None = None,
    ) -> None:
        with ThreadPoolExecutor() as pool:  # CUDA takes as long to start as a plan does to check.
            reading = pool.submit(read_plan, plan, manifest)
            self._memory = memory = Memory()
        data = reading.result()
        self._tensors = Tensors(memory)
        self._bound = 0  # how many stages are bound before anything runs
        self._plain: EngineStage | None = None
        self.preferred_profile: int | None = None  # Is used where it serves the inputs.
        self.model_dtypes: dict[str, str] = {}  # of the inputs, which the plan may store otherwise

        def start(stage: StoredStage) -> Stage:
            if isinstance(stage, CpuModel):
                from trtgraft.runtime.cpu_stage import CpuStage

                return CpuStage(stage.serialised)
            if isinstance(stage, PluginCall):
                return PluginStage(stage)
            return EngineStage(trt, stage, memory, kernels)

        if archive := read_archive(plan, data):
            with ThreadPoolExecutor() as pool:  # TensorRT-RTX compiles kernels as it loads
                starts = [pool.submit(copy_context().run, start, s) for s in archive.stages]
                self._stages = [each.result() for each in starts]
            self.inputs = {spec.name: spec for spec in archive.inputs}
            self.outputs = {spec.name: spec for spec in archive.outputs}
            self.profiles = [archive.profile]
        else:
            engine = EngineStage(trt, data, memory, kernels)
            self._stages, self._plain = [engine], engine
            self.inputs, self.outputs = engine.inputs, engine.outputs
            self.profiles = engine.profiles

    @property
    def memory(self) -> Memory:
        return self._memory

    @property
    def tensors(self) -> Tensors:
        """The tensors of the run that is bound. Each `bind` and `collect` replaces them."""
        return self._tensors

    @property
    def is_all_on_gpu(self) -> bool:
        """Whether the run that is bound needs nothing from the host once it has started."""
        return self._plain is not None and self._plain.depends_only_on_shapes

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Run once. The outputs are DLPack tensors on the GPU if any input is one, else arrays."""
        self.bind(feeds)
        self.enqueue()
        self._memory.wait()
        return self.collect(on_gpu=any(map(is_on_gpu, feeds.values())))

    @_plugin_errors()
    def bind(self, feeds: Mapping[str, Any], are_ours: bool = False) -> None:
        """With `are_ours`, the feeds are aligned GPU tensors that the engine may write over."""
        self._memory.device.set_current()
        self._tensors = Tensors(self._memory, are_ours)
        for name, spec in self.inputs.items():
            self._feed(spec, feeds[name])
        profile = self._choose_profile()
        if self._plain:
            self._plain.use_profile(profile, self._memory.handle)
        self._bound = 0
        for stage in self._stages:
            self._bound += 1
            if not stage.bind(self._tensors):
                break  # The later stages must wait for the shapes of this one's outputs.

    @_plugin_errors()
    def enqueue(self) -> None:
        for number, stage in enumerate(self._stages):
            if number >= self._bound:
                stage.bind(self._tensors)
            stage.enqueue(self._tensors)

    def collect(self, on_gpu: bool) -> dict[str, Any]:
        """Return the run's outputs, and release its tensors. Only arrays are waited for."""
        tensors, self._tensors = self._tensors, Tensors(self._memory)
        return {
            name: tensors.take(name, on_gpu and name != OVERFLOW_OUTPUT) for name in self.outputs
        }

    @contextmanager
    def stopwatch(self, as_graph: bool = False) -> Iterator[Stopwatch]:
        """Time runs on the bound inputs. Raises CaptureError if `as_graph` is not possible."""
        if not as_graph:
            yield Stopwatch(self._memory, self.enqueue)
            return
        self.enqueue()
        self._memory.wait()
        if not all(stage.can_be_captured() for stage in self._stages):
            raise CaptureError
        yield Stopwatch(self._memory, CudaGraph(self._memory.handle, self.enqueue).launch)

    def time(self, runs: int) -> list[float]:
        return Stopwatch(self._memory, self.enqueue).times(runs)

    def layer_times(self, work: Callable[[], object]) -> dict[str, float]:
        """Return each layer's median milliseconds while `work` runs. Profiling stays on."""
        engines = [stage for stage in self._stages if isinstance(stage, EngineStage)]
        records = [stage.start_profiling() for stage in engines]
        work()
        return {
            f"stage {number}: " * (len(engines) > 1) + name: statistics.median(times)
            for number, record in enumerate(records)
            for name, times in record.items()
        }

    def rerun(
        self,
        feeds: Mapping[str, Any],
        outputs: Mapping[str, Any],
        alias: Callable[[str], str],
        out: Mapping[str, Any],
    ) -> Rerun | None:
        """Return a fast path for more runs like the last, or None if there can be none."""
        stage, given = self._plain, {name: x for name, x in feeds.items() if name != RNG_INPUT}
        if stage is None or stage.in_place or not self.is_all_on_gpu or OVERFLOW_OUTPUT in outputs:
            return None
        if not given or not all(map(is_on_gpu, (*given.values(), *out.values()))):
            return None
        borrow = self._memory.borrow
        inputs = {name: Given(alias(name), x, borrow(name, x)) for name, x in given.items()}
        if any(each.view.dtype != self.inputs[name].dtype for name, each in inputs.items()):
            return None  # An input needs converting.
        into = {n: Given(k, out[k], borrow(n, out[k])) for n in outputs if (k := alias(n)) in out}
        own = {name: (alias(name), y) for name, y in outputs.items() if name not in into}
        return Rerun(stage, self._memory, inputs, into, own)

    def finish(self) -> None:
        """Wait for the last run, and keep the kernels that were compiled in the background."""
        self._memory.wait()
        for stage in self._stages:
            if isinstance(stage, EngineStage):
                stage.keep_kernels()

    def _choose_profile(self) -> int:
        tensors, profiles = self._tensors, self.profiles
        extents = {
            name: tuple(tensors.array(name).flat) if span.of_values else tensors.shapes[name]
            for name, span in profiles[0].items()
            if name in self.inputs
        }
        wish = self.preferred_profile
        if wish is not None and wish < len(profiles) and serves(profiles[wish], extents):
            return wish
        if (best := best_profile(profiles, extents)) is None:
            raise outside(profiles, extents, _WIDEN)
        return best

    def _feed(self, spec: TensorSpec, given: Any) -> None:
        name = spec.name
        if is_on_gpu(given):
            tensor = self._memory.borrow(name, given)
            if spec.dtype != tensor.dtype.name == self.model_dtypes.get(name):
                array = self._memory.download(tensor.ptr, tensor.shape, tensor.dtype)
                tensor = array.astype(spec.dtype)
            if tensor.dtype != np.dtype(spec.dtype):
                raise InputError(
                    f"Input {name!r} is {tensor.dtype}.", f"On the GPU it must be {spec.dtype}."
                )
        else:
            tensor = np.asarray(given, spec.dtype, order="C")
        fixed = spec.static_shape if name not in self.profiles[0] else None
        if fixed and len(fixed) == len(tensor.shape) and fixed != tuple(tensor.shape):
            raise outside([{name: ShapeRange(fixed, fixed, fixed)}], {name: tensor.shape}, _WIDEN)
        check_shape(tensor.shape, spec)
        self._tensors.feed(name, tensor)

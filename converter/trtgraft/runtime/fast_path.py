"""The fast path: run a plain engine again on GPU tensors like those of the last run.

A small engine runs in microseconds, less than the general path's checks take. Those checks depend
only on a tensor's form (shape, strides, type and device), so they need not be repeated. For the
very tensors of the last run, even the forms are compared only after the launch.
"""

import math
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np

from trtgraft.core.arrays import Array
from trtgraft.core.errors import MachineError
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.shapes import Shape
from trtgraft.runtime.memory import ALIGNMENT, Memory
from trtgraft.runtime.stages import EngineStage
from trtgraft.runtime.views import view_of, view_over

Noise = tuple[int, int]  # a seed and an offset

_MOST_SETS = 3  # One that the caller still holds, one that is being written, and a spare.
_MOST_SPARE_BYTES = 2**24  # A run that writes more takes so long that a spare gains nothing.
_NO_WAIT = -1  # DLPack's number for no stream.
_form = attrgetter("shape", "strides", "dtype", "device_id")


def _torch_form(tensor: Any) -> object:
    """PyTorch gives a tensor's form in a third of the time that a view of it takes."""
    return tensor.shape, tensor.dtype, tensor.get_device(), tensor.is_contiguous()


class Given(NamedTuple):
    """A caller's tensor, under the caller's name."""

    key: str
    tensor: Any
    view: Any

    def in_torch(self) -> tuple[Any, object]:
        """Return the tensor's class and its own form, if it is one of PyTorch's."""
        kind = type(self.tensor)
        return (kind, _torch_form(self.tensor)) if kind.__module__ == "torch" else (None, None)


class _Outputs:
    """One set of output buffers. It is reused, because binding a new address is slow."""

    def __init__(self, memory: Memory, forms: Sequence[tuple[str, str, Shape, Any]]) -> None:
        self.token = object()  # It names the set's CUDA graphs, which must not keep it alive.
        self.views: dict[str, Any] = {}
        self.addresses: dict[str, int] = {}
        self._owners: list[Any] = []
        for form in forms:
            self._add(memory, *form)
        self._unshared = list(map(getrefcount, self._owners))

    def _add(self, memory: Memory, name: str, key: str, shape: Shape, dtype: Any) -> None:
        buffer = memory.allocate(name, math.prod(shape) * dtype.itemsize)
        self.views[key] = view = view_over(buffer, shape, dtype)
        self.addresses[name] = int(buffer.handle)
        self._owners += [buffer, view, getattr(view, "raw", view)]

    def are_free(self) -> bool:
        """Say whether the caller is done: any tensor made from a view holds a reference."""
        return list(map(getrefcount, self._owners)) == self._unshared


class Rerun:
    """Repeats the run that `stage` has just made, until the stage is bound in another way."""

    def __init__(
        self,
        stage: EngineStage,
        memory: Memory,
        inputs: Mapping[str, Given],
        given_outputs: Mapping[str, Given],
        outputs: Mapping[str, tuple[str, Any]],
    ) -> None:
        """Each mapping goes by the plan's names. `outputs` has the caller's name and a view."""
        self._stage, self._memory, self._replay = stage, memory, stage.replayer.run
        self._stream = memory.handle
        self._names, self._counts = (*inputs, *given_outputs), (len(inputs), len(given_outputs))
        self._expected = [
            (each is given_outputs, given.key, _form(given.view), *given.in_torch())
            for each in (inputs, given_outputs)
            for given in each.values()
        ]
        views = (given.view for given in (*inputs.values(), *given_outputs.values()))
        self._sizes = [view.size * view.dtype.itemsize for view in views]
        self._outputs = [(name, key, y.shape, y.dtype) for name, (key, y) in outputs.items()]
        self._addresses: tuple[int, ...] = ()  # of the caller's tensors
        self._known: list[tuple[str, Any, int]] = []  # The last feeds, if PyTorch's, held weakly.
        self._sets: list[_Outputs] = []
        self._spare: _Outputs | None = None  # A set that is free stays so until we give it out.
        size = sum(y.size * y.dtype.itemsize for _, y in outputs.values())
        self._looks_ahead = size <= _MOST_SPARE_BYTES
        self._written: dict[str, int] = {}  # the addresses of the run's own outputs
        self._sent_ahead: Noise | None = None

    def bind(
        self, feeds: Mapping[str, Any], out: Mapping[str, Any], are_ready: bool
    ) -> list[Any] | None:
        """Return what to hold until the run ends, or None if the general path is needed.

        With `are_ready`, our stream already waits for the work that produces the tensors.
        """
        if (len(feeds), len(out)) != self._counts:
            return None
        if self._known and not are_ready:
            try:
                for key, reference, address in self._known:
                    if (tensor := feeds[key]) is not reference() or tensor.data_ptr() != address:
                        break
                else:  # It is safe to read them, so their forms can wait for `confirm`.
                    view_of(tensor, self._stream)
                    return self._known
            except Exception:  # The general path will accept the tensor or name its fault.
                return None
        self._known = []
        stream, is_torch_ready = _NO_WAIT if are_ready else self._stream, are_ready
        held = []
        addresses: tuple[int, ...] = ()
        try:
            for is_output, key, form, torch_type, torch_form in self._expected:
                tensor = out[key] if is_output else feeds[key]
                if type(tensor) is torch_type and _torch_form(tensor) == torch_form:
                    if not is_torch_ready:  # All its tensors come from one stream.
                        view_of(tensor, stream)
                        is_torch_ready = True
                    addresses += (tensor.data_ptr(),)
                elif _form(tensor := view_of(tensor, stream)) == form:
                    addresses += (tensor.ptr,)
                else:
                    return None
                held.append(tensor)
        except Exception:  # The general path will accept the tensor or name its fault.
            return None
        if addresses != self._addresses:
            if any(address % ALIGNMENT or not address for address in addresses):
                return None
            if out and _any_overlaps(addresses, self._sizes, len(feeds)):
                return None
            self._addresses = addresses
        return held

    def launch(self, noise: Noise | None, waits: bool) -> dict[str, Any]:
        """Start the run, and return the outputs that the caller did not give."""
        outputs, self._spare = self._spare or self._free_set(), None
        if noise is not None and (noise != self._sent_ahead or not waits):
            self._memory.upload(RNG_INPUT, as_state(noise))  # to the address that is bound
        self._sent_ahead = None
        self._written = outputs.addresses
        self._replay(self._execute, (self._addresses, outputs.token), not waits)
        views = outputs.views.copy()
        if self._looks_ahead:  # The GPU is at work now, so this costs the caller no time.
            with suppress(MachineError):  # This run has the memory that it needs.
                self._spare = self._free_set()
        return views

    def confirm(self, feeds: Mapping[str, Any]) -> bool:
        """Make the checks that `bind` put off. The GPU is at work now, so they cost no time."""
        if self._known:
            return all(_torch_form(feeds[key]) == form for _, key, _, _, form in self._expected)
        if all(not out and type(feeds[key]) is kind for out, key, _, kind, _ in self._expected):
            keys = (key for _, key, *_ in self._expected)
            pairs = zip(keys, self._addresses, strict=True)
            self._known = [(key, weakref.ref(feeds[key]), address) for key, address in pairs]
        return True

    def wait(self, next_noise: Noise) -> None:
        """Wait for the run. The next one's noise follows it to the GPU, and so costs no time."""
        self._memory.mark()
        self._memory.upload(RNG_INPUT, as_state(next_noise))
        self._sent_ahead = next_noise
        self._memory.wait_for_mark()

    def _execute(self) -> None:
        """A CUDA graph keeps its own addresses, so only a plain run needs them set."""
        given = zip(self._names, self._addresses, strict=True)
        for name, address in (*given, *self._written.items()):
            if self._stage.addresses[name] != address:
                self._stage.point(name, address)
        self._stage.execute()

    def _free_set(self) -> _Outputs:
        for outputs in self._sets:
            if outputs.are_free():
                return outputs
        self._sets = [*self._sets[1 - _MOST_SETS :], _Outputs(self._memory, self._outputs)]
        return self._sets[-1]


def as_state(noise: Noise) -> Array:
    """Return a seed and an offset as the engine's input."""
    return np.array([number % 2**64 for number in noise], np.uint64).view(np.int64)


def _any_overlaps(addresses: Sequence[int], sizes: Sequence[int], first_output: int) -> bool:
    """An engine may write an output before it has read an input in the same memory."""
    spans = [(start, start + size) for start, size in zip(addresses, sizes, strict=True)]
    return any(
        start < spans[index][1] and spans[index][0] < end
        for index in range(first_output, len(spans))
        for start, end in spans[:index]
    )

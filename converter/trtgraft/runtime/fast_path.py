"""The fast path: run a plain engine again on GPU tensors like those of the last run.

A small engine runs in microseconds, less than the general path's checks take. Those checks depend
only on a tensor's form (shape, strides, type and device), so they need not be repeated.
"""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from sys import getrefcount
from typing import Any

from trtgraft.core.arrays import Array
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.shapes import Shape
from trtgraft.runtime.memory import ALIGNMENT, Memory
from trtgraft.runtime.stages import EngineStage
from trtgraft.runtime.views import view_of, view_over

_NO_WAIT = -1  # DLPack's number for no stream.
_form = attrgetter("shape", "strides", "dtype", "device_id")


class _Outputs:
    """One set of output buffers. It is reused, because binding a new address is slow."""

    def __init__(self, memory: Memory, forms: Sequence[tuple[str, str, Shape, Any]]) -> None:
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
        inputs: Mapping[str, tuple[str, Any]],
        given_outputs: Mapping[str, tuple[str, Any]],
        outputs: Mapping[str, tuple[str, Any]],
    ) -> None:
        """Each mapping takes a plan's name to the caller's name and that run's view."""
        self._stage, self._memory = stage, memory
        self._inputs = [(name, key, _form(view)) for name, (key, view) in inputs.items()]
        self._given = [(name, key, _form(view)) for name, (key, view) in given_outputs.items()]
        self._outputs = [(name, key, y.shape, y.dtype) for name, (key, y) in outputs.items()]
        self._addresses: dict[str, int] = {}
        self._sets: list[_Outputs] = []  # the first is bound

    def bind(
        self, feeds: Mapping[str, Any], out: Mapping[str, Any], are_ready: bool
    ) -> list[Any] | None:
        """Return views to keep until the run ends, or None if the general path is needed.

        With `are_ready`, our stream already waits for the work that produces the tensors.
        """
        if len(feeds) != len(self._inputs) or len(out) != len(self._given):
            return None
        stream, addresses = _NO_WAIT if are_ready else self._memory.handle, self._addresses
        views, moved = [], False
        for tensors, forms in ((feeds, self._inputs), (out, self._given)):
            for name, key, form in forms:
                try:
                    view = view_of(tensors[key], stream)
                    if _form(view) != form:
                        return None
                except Exception:  # The general path will accept the tensor or name its fault.
                    return None
                if (address := view.ptr) != addresses.get(name):
                    if address % ALIGNMENT or not address:
                        return None
                    self._stage.point(name, address)
                    addresses[name], moved = address, True
                views.append(view)
        return None if moved and out and _any_overlaps(views, len(feeds)) else views

    def launch(self, noise: Array | None) -> dict[str, Any]:
        """Start the run, and return the outputs that the caller did not give."""
        memory = self._memory
        outputs = self._sets[0] if self._sets and self._sets[0].are_free() else self._change_sets()
        if noise is not None:
            memory.upload(RNG_INPUT, noise)  # to the address that is bound
        self._stage.launch()
        return outputs.views.copy()

    def _change_sets(self) -> _Outputs:
        """Bind another set. Two suffice for a caller that keeps outputs during the next run."""
        sets = self._sets
        reusable = len(sets) > 1 and sets[1].are_free()
        outputs = sets[1] if reusable else _Outputs(self._memory, self._outputs)
        self._sets = []  # none is bound if this fails half way
        for name, address in outputs.addresses.items():
            self._stage.point(name, address)
        self._sets = [outputs, *sets[:1]]
        return outputs


def _any_overlaps(views: Sequence[Any], first_output: int) -> bool:
    """An engine may write an output before it has read an input in the same memory."""
    spans = [(view.ptr, view.ptr + view.size * view.dtype.itemsize) for view in views]
    return any(
        start < spans[index][1] and spans[index][0] < end
        for index in range(first_output, len(spans))
        for start, end in spans[:index]
    )

"""A tensor of any rank, held as a vector and a list of sizes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtgraft.graph.builder import Value
from trtgraft.graph.formulas.axes import flatten, known_size, volume

MOST_AXES = 8


@dataclass(frozen=True)
class Flat:
    """A tensor's elements in row-major order, and each axis's size as a vector of one element."""

    values: Value
    sizes: list[Value]

    def around(self, axis: int) -> Value:
        """Return the tensor as [the axes before, this axis, the axes after]."""
        b, sizes = self.values.builder, self.sizes
        parts = [volume(b, sizes[:axis]), sizes[axis], volume(b, sizes[axis + 1 :])]
        return b.reshape(self.values, parts)

    def resized(self, axis: int, y: Value) -> "Flat":
        """Take the values of `y`, which is like `around(axis)` but for its middle size."""
        b = y.builder
        return Flat(flatten(b, y), [*self.sizes[:axis], b.size(y, 1), *self.sizes[axis + 1 :]])

    def expanded(self, sizes: Sequence[Value]) -> "Flat":
        b = self.values.builder
        ones = [b.constant([1], np.int64)] * (len(sizes) - len(self.sizes))
        x = Flat(self.values, [*ones, *self.sizes])
        for axis, (old, new) in enumerate(zip(x.sizes, sizes, strict=True)):
            if (
                old.tensor is not new.tensor
                and known_size(old) in (None, 1)
                and known_size(new) != 1
            ):
                x = x.resized(axis, b.Expand(x.around(axis), b.vector([1, new, 1])))
        return x

    def transposed(self, order: Sequence[int]) -> "Flat":
        b, values = self.values.builder, self.values
        now = [axis for axis, size in enumerate(self.sizes) if known_size(size) != 1]
        wanted = [axis for axis in order if axis in now]
        while now != wanted:
            runs = _runs(now, wanted)
            if len(runs) > MOST_AXES:  # Bring the first run that is out of place forward.
                done = next(i for i, axis in enumerate(wanted) if axis != now[i])
                run = next(run for run in runs if run[0] == wanted[done])
                runs = _runs(now, [*now[:done], *run, *(a for a in now[done:] if a not in run)])
            stored = sorted(runs, key=lambda run: now.index(run[0]))
            merged = b.reshape(values, [volume(b, [self.sizes[a] for a in run]) for run in stored])
            values = flatten(b, b.Transpose(merged, perm=[stored.index(run) for run in runs]))
            now = [axis for run in runs for axis in run]
        return Flat(values, [self.sizes[axis] for axis in order])


def _runs(now: list[int], wanted: list[int]) -> list[list[int]]:
    """Cut the wanted order of axes into runs that are already neighbours."""
    runs: list[list[int]] = []
    for axis in wanted:
        if runs and now.index(axis) == now.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs

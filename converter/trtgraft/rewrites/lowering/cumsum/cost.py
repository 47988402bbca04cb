"""Choose a form for a cumulative sum from an estimate of each one's time.

The constants are nanoseconds, fitted to TensorRT-RTX 1.6 on an H200. `benchmarks/cumsum.py` shows
how well they choose.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from trtgraft.core.shapes import Shape
from trtgraft.rewrites.lowering.cumsum.forms import BLOCK, chain_block, even_block

NATIVE, TRANSPOSED, BLOCKED = "native", "transposed", "blocked"
SHIFTED, STAGED, CHAINED = "shifted", "staged", "chained"  # these use no cumulative layer

_LAUNCH = 4500.0
_PLUGIN_CALL = 30000.0
_COPY_PER_BYTE = 0.0005
_PER_ROW = 3.9
_PER_ELEMENT_OF_ONE_ROW = 1.15
_COALESCED_STRIDE = 32
# How many shifted terms cost one copy, by stride: caches help less as values lie further apart.
_TERMS_PER_COPY = ((_COALESCED_STRIDE, 19), (512, 30), (2**15, 10), (math.inf, 4.2))
_MAX_RANK = 8
# The estimate is rough, so the stock layer stays unless another form wins clearly.
_CLEAR_WIN = 0.85


@dataclass(frozen=True)
class _Workload:
    """The size of one scan: its rows, their length, and the distance between a row's values."""

    rows: int
    length: int
    stride: int
    itemsize: int

    @property
    def copy(self) -> float:
        return self.rows * self.length * self.itemsize * _COPY_PER_BYTE

    def layer(self, rows: int, length: int, passes: float = 1.2) -> float:
        return _LAUNCH + max(length * _PER_ELEMENT_OF_ONE_ROW, rows * _PER_ROW, passes * self.copy)

    @property
    def transposes(self) -> float:
        return 0 if self.stride == 1 else 2 * (_LAUNCH + 1.4 * self.copy)


def choose_form(
    shapes: Sequence[Shape], axis: int, itemsize: int, static: bool, unbounded: Collection[int] = ()
) -> str:
    """Choose the fastest form over the min, opt and max `shapes` that clearly wins at opt.

    `unbounded` are the axes whose sizes may lie outside what those three shapes show.
    """
    loads = [_workload(shape, axis, itemsize) for shape in shapes]
    longest = max(load.length for load in loads)
    never_empty = not unbounded and all(load.rows * load.length for load in loads)
    can_split_axis = len(shapes[0]) < _MAX_RANK
    coalesced = loads[len(loads) // 2].stride >= _COALESCED_STRIDE
    applies = {
        NATIVE: True,
        TRANSPOSED: True,
        BLOCKED: longest > BLOCK and can_split_axis,
        SHIFTED: longest <= 256 and axis not in unbounded,
        STAGED: 16 < longest <= 512 and never_empty and not coalesced,
        CHAINED: 8 < longest <= 2048 and never_empty and coalesced and can_split_axis,
    }
    forms = [form for form in applies if applies[form]]
    times = {form: [_time(form, load, longest, static) for load in loads] for form in forms}
    opt = len(loads) // 2
    winners = [form for form in forms if times[form][opt] < _CLEAR_WIN * times[NATIVE][opt]]
    return min(winners, key=lambda form: sum(times[form]), default=NATIVE)


def plugin_gain(
    form: str, shapes: Sequence[Shape], axis: int, itemsize: int, static: bool
) -> float:
    """Estimate how many times faster than this form the Cumulative plugin is at opt."""
    load = _workload(shapes[len(shapes) // 2], axis, itemsize)
    longest = max(shape[axis] for shape in shapes)
    return _time(form, load, longest, static) / (_PLUGIN_CALL + 1.2 * load.copy)


def _workload(shape: Shape, axis: int, itemsize: int) -> _Workload:
    stride = math.prod(shape[axis + 1 :])
    return _Workload(math.prod(shape[:axis]) * stride, shape[axis], stride, itemsize)


def _time(form: str, load: _Workload, longest: int, static: bool) -> float:
    if form == NATIVE:
        # A strided row wastes most of each memory transaction.
        return load.layer(load.rows, load.length, max(1.2, min(0.8 * load.stride, 10)))
    if form == TRANSPOSED:
        return load.transposes + load.layer(load.rows, load.length)
    if form == SHIFTED:
        terms = next(terms for below, terms in _TERMS_PER_COPY if load.stride < below)
        return _LAUNCH + (1.1 + longest / terms) * load.copy
    if form == STAGED:
        return 3 * _LAUNCH + (2.9 + longest / 110) * load.copy
    if form == CHAINED:
        padded = not static or longest % chain_block(longest) != 0
        return 5 * _LAUNCH + (3.3 + padded) * load.copy
    padded = not (static and even_block(longest))
    count = max(math.ceil(load.length / BLOCK), 1)
    scan = load.layer(load.rows * count, load.length // count)
    return load.transposes + scan + (2 + padded) * _LAUNCH + (1 + padded) * load.copy

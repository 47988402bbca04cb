"""The geometry of a window that slides along the spatial axes."""

from collections.abc import Sequence
from dataclasses import dataclass

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import ceil_div, column, known_size

_MOST_TAPS = 2**28


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. Each Value is a vector with one element."""

    axis: int
    size: Value
    kernel: Value | int
    stride: int
    dilation: int
    before: Value  # the padding
    after: Value
    count: Value  # of windows

    def taps(self, b: Builder) -> Value:
        """Return the indices that the windows read, as [count, kernel]. Some may be padding."""
        count, kernel = known_size(self.count), known_size(b.vector([self.kernel]))
        if count and kernel and count * kernel > _MOST_TAPS:
            raise CannotLowerError(
                f"its {count} windows of {kernel} are too many to gather; chain smaller ones"
            )
        starts = b.arange(self.count) * self.stride - self.before
        return column(b, starts) + b.arange(self.kernel) * self.dilation


def steps(b: Builder, name: str, count: int) -> list[int]:
    """Return the `strides` or `dilations` attribute, which defaults to ones."""
    return list(b.attribute(name) or [1] * count)


def paddings(b: Builder, count: int) -> list[tuple[int, int]]:
    pads = b.attribute("pads") or [0] * (2 * count)
    return list(zip(pads[:count], pads[count:], strict=True))


def slides(b: Builder, x: Value, kernels: Sequence[Value | int]) -> list[Slide]:
    rank = len(kernels)
    axes = zip(
        kernels,
        steps(b, "strides", rank),
        steps(b, "dilations", rank),
        paddings(b, rank),
        strict=True,
    )
    return [_slide(b, axis, b.size(x, axis), *rest) for axis, rest in enumerate(axes, start=2)]


def _slide(
    b: Builder,
    axis: int,
    size: Value,
    kernel: Value | int,
    stride: int,
    gap: int,
    pads: tuple[int, int],
) -> Slide:
    span, auto = (kernel - 1) * gap + 1, b.attribute("auto_pad", "NOTSET")
    if auto.startswith("SAME"):
        count = ceil_div(size, stride)
        total = b.at_least((count - 1) * stride + span - size, 0)
        before = (total + int(auto == "SAME_LOWER")) / 2
        return Slide(axis, size, kernel, stride, gap, before, total - before, count)
    room = size + (sum(pads) - span + stride)
    count = room / stride
    if b.attribute("ceil_mode", 0):  # no window may start after the input's end
        count = b.at_most(ceil_div(room, stride), ceil_div(size + pads[0], stride))
    return Slide(axis, size, kernel, stride, gap, b.vector(pads[:1]), b.vector(pads[1:]), count)

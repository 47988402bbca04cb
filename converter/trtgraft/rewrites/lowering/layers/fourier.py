"""DFT and STFT.

    DFT(x)           ->  the axis moved last, transformed by matrix products, and moved back
    inverse DFT(x)   ->  conjugate(DFT(conjugate(x))) / n
    STFT(x, window)  ->  DFT(Gather(x, frames) * window)

The parser's own STFT misses ONNX's expected values, so it is never used.
"""

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import as_size, column, move_axis, product
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.layers.fft import Complex, fitted, transform
from trtgraft.rewrites.rule import Rule, always


def _parts(b: Builder, x: Value) -> Complex:
    if not x.fact.shape or (count := x.fact.shape[-1]) not in (1, 2, None):
        raise CannotLowerError("its last axis must be fixed at 1 (real) or 2 (complex); fix it")
    x = widened(x)
    if count is None:  # If it turns out to be real, these zeros are its imaginary part.
        x = b.Concat(x, b.Expand(b.constant(0, x.dtype), b.Shape(x)), axis=-1)
    return Complex(*(b.Gather(x, b.constant(i, "i8"), axis=-1) for i in range(count or 2)))


def _joined(b: Builder, z: Complex, outer: Value, bins: Value) -> Value:
    parts = [b.reshape(part, [outer, bins, 1]) for part in (z.real, z.imaginary) if part]
    return b.Concat(*parts, axis=-1).to(b.input(0).dtype)


def _axis(b: Builder) -> int:
    if b.surgery.opset < 20:
        return int(b.attribute("axis", 1))
    axis = b.optional(2)
    return -2 if axis is None else int(b.needs_constant(axis, "axis").item())


def _dft(b: Builder) -> Outcome:
    x, inverse, onesided = b.input(0), b.attribute("inverse", 0), b.attribute("onesided", 0)
    return dft(b, x, _axis(b) % b.rank(x), inverse, onesided, b.optional(1)), "matrix products"


def dft(
    b: Builder, x: Value, axis: int, inverse: bool, onesided: bool, given: Value | None = None
) -> Value:
    """Transform one axis of `x`, whose last axis holds the parts. `given` is the length."""
    last = b.rank(x) - 2
    z = _parts(b, x).map(lambda part: move_axis(b, part, axis, last))
    outer, rows = b.shape(z.real, range(last)), product(b, z.real, range(last))
    size = b.size(x, axis)
    length = (size - 1) * 2 if inverse and onesided else size
    if given:
        length = as_size(b, given)
    bins = length / 2 + 1 if onesided and not inverse else length
    z = z.map(lambda part: fitted(b, b.reshape(part, [rows, size]), length))
    z = _inverse(b, z, length, onesided) if inverse else transform(b, z, length, bins)
    return move_axis(b, _joined(b, z, outer, bins), last, axis)


def _inverse(b: Builder, z: Complex, length: Value, onesided: bool) -> Complex:
    dtype = z.real.dtype
    weights = 1 / length.to(dtype)
    if onesided:  # Each frequency except 0 and n / 2 also stands for its mirror image.
        twice = b.arange(length) * 2
        copies = (twice <= length).to(dtype) + ((twice > 0) & (twice < length)).to(dtype)
        weights = weights * copies
    signal = transform(b, z.conjugate().map(lambda part: part * weights), length, length)
    return Complex(signal.real) if onesided else signal.conjugate()


def _stft(b: Builder) -> Outcome:
    x, step, window = b.input(0), as_size(b, b.input(1)), b.optional(2)
    length = b.size(window, 0) if window else b.size(x, 1)
    if given := b.optional(3):
        length = as_size(b, given)
    batch, frames = b.size(x, 0), (b.size(x, 1) - length) / step + 1
    taps = column(b, b.arange(frames) * step) + b.arange(length)
    z = Complex(widened(x)) if b.rank(x) == 2 else _parts(b, x)  # PyTorch exports rank 2.
    z = z.map(lambda part: b.reshape(b.Gather(part, taps, axis=1), [batch * frames, length]))
    if window:
        weights = widened(window)
        z = z.map(lambda part: part * weights)
    bins = length / 2 + 1 if b.attribute("onesided", 1) else length
    spectrum = transform(b, z, length, bins)
    y = _joined(b, spectrum, b.vector([batch, frames]), bins)
    return y, "gathered frames and matrix products"


RULES = (
    Rule("dft", {"DFT"}, "Matrix products: one if short, else by factors or by a chirp.", _dft),
    Rule("stft", {"STFT"}, "Gathered frames times the window, then the DFT.", _stft, always),
)

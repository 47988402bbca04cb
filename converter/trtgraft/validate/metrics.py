"""Measures of closeness besides the largest error, and the limits that a user may set on them."""

import math
from dataclasses import replace

import numpy as np

from trtgraft.core.arrays import Array, is_float
from trtgraft.core.output_limits import Limits
from trtgraft.core.report import FAILED, HISTOGRAM_EDGES, PASSED, Comparison
from trtgraft.validate.compare import gaps_of, ordinary, over_pairs


def measured(result: Comparison, got: Array, want: Array, limits: Limits) -> Comparison:
    """Return `result` with its metrics, and with the verdict of any limits on them."""
    if result.max_error is None or not is_float(want.dtype):
        return result
    cosine, snr, histogram = _closeness(got, want, result.signal or 0.0)
    result = replace(result, cosine=cosine, snr=snr, histogram=histogram)
    if limits.are_given and not limits.bound_the_error:
        result = replace(result, verdict=PASSED, limit=None)
    broken = []
    if limits.cosine is not None and not cosine >= limits.cosine:
        broken.append(f"cosine {cosine:.9g} is below {limits.cosine:.9g}")
    if limits.snr is not None and not snr >= limits.snr:
        broken.append(f"SNR {snr:.1f} dB is below {limits.snr:g} dB")
    if k := limits.top_k:
        agreement, least = top_k_agreement(got, want, k), limits.top_k_agreement or 1.0
        result = replace(result, top_k_agreement=agreement)
        if agreement < least:
            broken.append(f"top-{k} agreement {agreement:.4g} is below {least:g}")
        elif (want.shape or (1,))[-1] <= k and limits == Limits(
            top_k=k, top_k_agreement=limits.top_k_agreement
        ):
            result = replace(result, weak=True, note=f"weak evidence: every value is a top {k}")
    return replace(result, verdict=FAILED, note="; ".join(broken)) if broken else result


def _closeness(got: Array, want: Array, signal: float) -> tuple[float, float, tuple[int, ...]]:
    """Cosine, SNR in dB and the error histogram, where the reference holds ordinary numbers."""

    def totals(ours: Array, theirs: Array) -> tuple[list[float], list[int]]:
        ours, theirs = (np.divide(a, signal or 1.0, out=a).ravel() for a in (ours, theirs))
        products = [_dot(ours, theirs), _dot(ours, ours), _dot(theirs, theirs)]
        error = gaps_of(ours, theirs)
        counts = [int(np.count_nonzero(error > edge)) for edge in HISTOGRAM_EDGES]
        return [*products, _dot(error, error)], counts

    sums, above = np.zeros(4), np.zeros(len(HISTOGRAM_EDGES), np.int64)
    for _, (products, counts) in over_pairs(totals, got, want):
        with np.errstate(over="ignore"):
            sums += products
        above += counts
    histogram = tuple((-np.diff([np.count_nonzero(ordinary(want)), *above, 0])).tolist())
    product, our_energy, energy, noise = sums.tolist()
    if noise == 0:
        return 1.0, math.inf, histogram
    norms = math.sqrt(our_energy) * math.sqrt(energy)
    cosine = min(product / norms, 1.0) if 0 < norms < math.inf else 0.0
    return cosine, 10 * math.log10(ratio) if (ratio := energy / noise) else -math.inf, histogram


def _dot(one: Array, other: Array) -> float:
    """`@` would start the threads of BLAS, though the blocks have the cores already."""
    return float(np.einsum("i,i", one, other))


def top_k_agreement(got: Array, want: Array, k: int) -> float:
    """Return the share of our k largest, along the last axis, that the reference ranks as high."""
    if want.ndim == 0 or want.size == 0 or want.shape[-1] <= k:
        return 1.0
    ours, theirs = (np.nan_to_num(a.astype(np.float64), nan=-np.inf) for a in (got, want))
    chosen = np.argpartition(ours, -k, axis=-1)[..., -k:]
    lowest = np.partition(theirs, -k, axis=-1)[..., -k, None]
    return float(np.mean(np.take_along_axis(theirs, chosen, -1) >= lowest))

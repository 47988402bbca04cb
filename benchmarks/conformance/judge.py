"""Judge outputs by a test's own expected values and tolerances, not by our validator."""

import ml_dtypes
import numpy as np

from benchmarks.conformance.suite import Test

_LEAST_ATOL = 1e-6
_HALF_UNITS = 2
_DRAWS = {"Bernoulli", "RandomUniform", "RandomUniformLike"}


def is_random(test: Test) -> bool:
    if any(node.op_type in _DRAWS for node in test.model.graph.node):
        return True
    return _dropped_share(test) > 0


def _dropped_share(test: Test) -> float:
    feeds = list(test.feeds.values())
    return float(feeds[1]) if test.op == "Dropout" and len(feeds) == 3 and feeds[2] else 0.0


def fault_in(outputs: dict[str, np.ndarray], test: Test) -> str | None:
    for name, want in test.expected.items():
        got = outputs.get(name)
        if got is None:
            return f"{name} is missing"
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if is_random(test):
            if not _in_range(got, test).all():
                return f"{name} is out of range"
        elif (wrong := ~_close(got, want, test)).any():
            at = np.argmax(wrong)
            return f"{wrong.sum()} of {name} differ, such as {got.flat[at]} for {want.flat[at]}"
    return None


def _close(got: np.ndarray, want: np.ndarray, test: Test) -> np.ndarray:
    if "float" not in want.dtype.name:
        return np.asarray(got == want)
    ours, theirs = got.astype(np.float64), want.astype(np.float64)
    close = np.isclose(ours, theirs, test.rtol, max(test.atol, _LEAST_ATOL), equal_nan=True)
    if want.dtype.itemsize == 2:
        with np.errstate(all="ignore"):
            unit = 2.0 ** (np.floor(np.log2(np.abs(theirs))) - ml_dtypes.finfo(want.dtype).nmant)
            close |= np.isfinite(theirs) & (np.abs(ours - theirs) <= _HALF_UNITS * unit)
    return np.asarray(close)


def _in_range(got: np.ndarray, test: Test) -> np.ndarray:
    if test.op == "Dropout" and got.dtype != bool:
        kept = next(iter(test.feeds.values())) / (1 - _dropped_share(test))
        return (got == 0) | np.isclose(got, kept, test.rtol)
    return (got == 0) | (got == 1) if test.op == "Bernoulli" else (got >= 0) & (got <= 1)

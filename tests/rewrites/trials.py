"""Try a rewrite on seeded shapes and values that the validator did not choose.

    holds(model, tmp_path, sizes={"n": (1, 9)}, feeds=lambda draw: {"k": draw.integers(0, draw.n)})

Each named dimension moves on its own. An input that `feeds` leaves out is drawn from its declared
shape, and the results are compared with ONNX Runtime's on the original model, element by element.
"""

import numpy as np
import onnxruntime as ort

from tests.support import convert, parse
from trtgraft.graph.ort import session_options
from trtgraft.graph.protos import spec_of

_TF32 = 5e-3


class Draw:
    """One trial's source of values. Each named dimension is an attribute that holds its size."""

    def __init__(self, seed, sizes):
        self.random = np.random.default_rng([seed, 0x7215])
        self.sizes = {name: int(self.integers(*span)) for name, span in sizes.items()}
        vars(self).update(self.sizes)

    def floats(self, *shape, low=-2, high=2):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, low, high, *shape):
        """Both ends are included."""
        return self.random.integers(low, high, shape, endpoint=True)

    def among(self, choices, *shape):
        return np.asarray(choices)[self.integers(0, len(choices) - 1, *shape)]

    def awkward(self, *shape, extra=(np.nan, np.inf, -np.inf)):
        """Floats with many ties and both zeros, and with the `extra` values among them."""
        plain = self.among([-2, -1, -0.5, -0.0, 0, 0.5, 1, 2], *shape)
        rare = self.random.random(shape) < 0.15
        return np.where(rare, self.among(extra, *shape), plain).astype(np.float32)

    def for_input(self, spec):
        shape = [self.sizes.get(size, size) for size in spec.shape]
        if "float" in spec.dtype:
            return self.floats(*shape)
        return self.integers(0, 1 if spec.dtype == "bool" else 5, *shape)


def in_onnx_runtime(model):
    session = ort.InferenceSession(model.SerializeToString(), session_options())
    return lambda feeds: session.run(None, feeds)


def holds(
    model,
    folder,
    level="graph",
    sizes=None,
    feeds=lambda draw: {},
    reference=None,
    tolerance=1e-5,
    trials=25,
    **options,
):
    """Convert once, for the ranges in `sizes`, and compare each trial. Returns the proof.

    `feeds` takes a `Draw`, and gives some inputs, or None to skip a trial whose sizes do not fit
    together. `reference` takes the inputs, and gives the outputs in order.
    """
    model, sizes = parse(model) if isinstance(model, str) else model, sizes or {}
    specs = [spec_of(info) for info in model.graph.input]

    def drawn(seed):
        draw = Draw(seed, sizes)
        if (given := feeds(draw)) is None:
            return None
        values = ((s, given[s.name] if s.name in given else draw.for_input(s)) for s in specs)
        return {spec.name: np.asarray(array).astype(spec.dtype) for spec, array in values}

    sample, *cases = filter(None, map(drawn, range(trials + 1)))
    assert len(cases) >= trials // 4, "too many trials were skipped"
    spans = ((n, span) for n, span in sizes.items() if any(n in spec.shape for spec in specs))
    dims = [f"{name}={low}:{(low + high + 1) // 2}:{high}" for name, (low, high) in spans]
    options = {"inputs": sample, **({"dims": dims} if dims else {}), **options}
    proof = convert(model, folder, level, **options)
    reference = reference or in_onnx_runtime(model)
    if level == "engine" and {"MatMul", "Conv", "ConvTranspose", "Einsum", "Gemm"} & {*proof.ops}:
        tolerance = max(tolerance, _TF32)
    for case in cases:
        results = proof.run(case)
        for info, expected in zip(model.graph.output, reference(case), strict=True):
            shapes = {name: array.shape for name, array in case.items()}
            _compare(results[info.name], np.asarray(expected), tolerance, f"{info.name}, {shapes}")
    return proof


def _compare(got, expected, tolerance, where):
    assert got.shape == expected.shape, f"{where}: {got.shape} is not {expected.shape}"
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got.astype(expected.dtype), expected, where)
    else:
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(got, expected, tolerance, tolerance * scale, err_msg=where)

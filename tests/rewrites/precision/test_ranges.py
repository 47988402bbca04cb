"""Ranges are right, and cheap in memory."""

import subprocess
import sys

import numpy as np

from tests.support import parse
from trtgraft.rewrites.precision.ranges import Span, measure_ranges

# 200 tensors of 8 MB. The line that it prints is how much the process grew, in kB.
CHAIN = """
import sys, pathlib, numpy as np, onnx
from trtgraft.rewrites.precision.ranges import measure_ranges
nodes = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(200))
model = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["" : 17]> m (float[n] t0) => (float[n] t200) {' + nodes + "}"
)
def peak():  # unlike getrusage, this does not start from the parent's
    return int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
before = peak()
assert len(measure_ranges(model, pathlib.Path(sys.argv[1]), [{"t0": np.ones(2**21)}])) == 201
print(peak() - before)
"""


def test_activations_are_not_all_held(tmp_path):
    grown = subprocess.check_output([sys.executable, "-c", CHAIN, tmp_path], text=True)
    assert int(grown) < 200_000


def test_ranges_span_all_runs_and_iterations_and_leave_out_infinities(tmp_path):
    model = parse(
        """(float[3] x, int64 count) => (float[3] y, float[3] inverse, float last, float[3] all)
        <float zero = {0}> {
            inverse = Reciprocal(x)
            y = Loop(count, , x) <body = b (int64 i, bool go, float[3] s) => (bool on, float[3] t) {
                on = Identity(go)
                t = Add(s, s)
            }>
            last, all = Scan(zero, x) <num_scan_inputs = 1, scan_output_axes = [0],
                body = c (float total, float item) => (float sum, float square) {
                    sum = Add(total, item)
                    square = Mul(item, item)
                }>
        }"""
    )
    runs = [{"x": np.array([-1, 0, 4]), "count": 3}, {"x": np.array([1, 2, 5]), "count": 0}]
    spans = measure_ranges(model, tmp_path, runs)
    assert spans["x"] == Span(-1, 5) and spans["inverse"] == Span(-1, 1)
    assert spans["t"] == Span(-8, 32) and spans["square"] == Span(0, 25)

"""Every kernel, aligned and not, at sizes small enough for a sanitizer.

compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.plugins.sanitize
"""

import numpy as np

from tests.plugins.device import assert_matches, run
from tests.plugins.samples import exact_scan_input
from trtgraft_plugins import Cumulative, Fill, LeakyRelu

SCANS = [(1, 40_001, 1), (300, 64, 1), (2, 5000, 3), (1, 3000, 72), (2, 201, 257), (3, 5, 64)]


def main():
    state = np.array([1, 2], np.int64)
    for skewed in (False, True):
        # With no guards, a stray access leaves its allocation, where memcheck sees it.
        options = {"skews": (int(skewed),) * 2, "guard": 0}
        for dtype in ("float32", "float16", "int64"):
            for shape in SCANS:
                x = exact_scan_input(shape, dtype, "sum")
                assert_matches(Cumulative(1, "sum", skewed, skewed), x, **options)
            assert_matches(Fill("constant", dtype, (20_001,), 3), **options)
            assert_matches(Fill("linspace", dtype, (3, 7, 1001), 1, (3, 2, 1)), **options)
            ramp = Fill("linspace", dtype, (20_001,), parameter_inputs=True)
            assert_matches(ramp, np.array(1, dtype), np.array([2], dtype), **options)
        for dtype in ("float32", "float16"):
            assert_matches(LeakyRelu(), exact_scan_input((20_001,), dtype, "sum"), **options)
            assert_matches(Fill("uniform", dtype, (40_001,)), state, **options)
            assert abs(run(Fill("normal", dtype, (40_001,)), state, **options).mean()) < 0.05
    print("Every result matched.")


if __name__ == "__main__":
    main()

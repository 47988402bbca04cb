"""CumSum beside stock TensorRT and a device copy: python -m benchmarks.cumsum"""

import math
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import trtgraft
from benchmarks import timing


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    axis: int
    dynamic: bool = False  # the scanned axis ranges from 1 up to its size
    flags: str = ""

    def __str__(self) -> str:
        notes = [self.flags, "dynamic" * self.dynamic]
        return ", ".join(filter(None, [f"{list(self.shape)} axis {self.axis}", *notes]))


HEADLINE = [
    Case((2**26,), 0),
    Case((8192, 8192), 1),
    Case((8192, 8192), 0),
    Case((64, 2**20), 1),
    Case((2**20, 64), 1),
    Case((2**20, 64), 0),
]
OTHERS = [
    Case((67108859,), 0),
    Case((3, 22369621), 1),
    Case((2**25, 2), 1),
    Case((5162220, 13), 1),
    Case((871543, 77), 1),
    Case((2**19, 128), 1),
    Case((263172, 255), 1),
    Case((167353, 401), 1),
    Case((22369621, 3), 0),
    Case((8, 2**23), 0),
    Case((64, 1024, 1024), 1),
    Case((16384, 64, 64), 1),
    Case((256, 512, 512), 0),
    Case((24, 2796202), 0),
    Case((70000, 120, 8), 1),
    Case((5000, 133, 101), 1),
    Case((16, 1001, 4099), 1),
    Case((1024, 16384, 4), 1),
    Case((64, 2**20), 1, flags="exclusive = 1, reverse = 1"),
    Case((2**20, 64), 1, flags="exclusive = 1, reverse = 1"),
    Case((64, 2**20), 1, dynamic=True),
    Case((2**20, 64), 1, dynamic=True),
    Case((64, 256, 4096), 1, dynamic=True),
    Case((65536,), 0),
    Case((4096, 64), 1),
    Case((1024, 1024), 0),
    Case((8, 128), 1),
]


def build(case: Case, folder: Path, lower: str = "auto") -> tuple[Path, Path, trtgraft.Report]:
    sizes = ["n" if case.dynamic and i == case.axis else size for i, size in enumerate(case.shape)]
    tensor = f"float[{','.join(map(str, sizes))}]"
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        scan ({tensor} x) => ({tensor} y) <int64 axis = {{{case.axis}}}> {{
        y = CumSum{f"<{case.flags}>" if case.flags else ""}(x, axis) }}"""
    model = Path(tempfile.mkdtemp(dir=folder)) / "scan.onnx"
    onnx.save(onnx.parser.parse_model(text), model)
    length = case.shape[case.axis]
    dims = {"n": (1, length, length)} if case.dynamic else {}
    return model, *timing.build_ours(model, dims=dims, lower=lower, validate=False)


def main() -> None:
    timing.print_machine()
    cases = HEADLINE + OTHERS
    # Small integers, whose sums are exact in any order, so the two engines must agree exactly.
    data = np.random.default_rng(0).integers(-3, 4, 2**26 + 2**20, np.int8).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        built = timing.in_parallel(lambda case: build(case, Path(folder)), cases)
        plans = [(ours, timing.build_stock(model, report.profile)) for model, ours, report in built]
        pairs = timing.in_parallel(lambda pair: [timing.start(plan) for plan in pair], plans)
    print("| Shape | Form | Ours, ms | Stock, ms | Ours / copy | Stock / copy | Stock / ours |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for case, (_, _, report) in zip(cases, built, strict=True):
        pair, x = pairs.pop(0), data[: math.prod(case.shape)].reshape(case.shape)
        ours, stock = timing.race(pair, {"x": x})
        if not np.array_equal(*(executor.collect(on_gpu=False)["y"] for executor in pair)):
            raise SystemExit(f"{case}: the engines disagree")
        copy = timing.copy_time(x.nbytes)
        ratios.append((ours / copy, stock / copy))
        form = report.decisions[-1].why.partition(",")[0]
        figures = f"{ours:.3f} | {stock:.3f} | {ours / copy:.2f} | {stock / copy:.1f}"
        print(f"| {case} | {form} | {figures} | {stock / ours:.2f} |")
    means = [statistics.geometric_mean(c) for c in zip(*ratios[: len(HEADLINE)], strict=True)]
    print("Geometric mean over a copy, first six: ours {:.2f}, stock {:.1f}".format(*means))


if __name__ == "__main__":
    main()

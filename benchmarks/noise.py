"""The seeded generators beside TensorRT's fill layer: python -m benchmarks.noise"""

import tempfile
from pathlib import Path

import onnx

from benchmarks import timing

CASES = [
    (op, shape)
    for shape in ([2**26], [257, 511, 509], [1024])
    for op in ("RandomUniform", "RandomNormal")
]


def build(case: tuple[str, list[int]], folder: Path) -> tuple[Path, Path]:
    op, shape = case
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        noise () => (float{shape} y) {{ y = {op}<shape = {shape}>() }}"""
    model = Path(tempfile.mkdtemp(dir=folder)) / "noise.onnx"
    onnx.save(onnx.parser.parse_model(text), model)
    return model, timing.build_ours(model, validate=False)[0]


def main() -> None:
    timing.print_machine()
    with tempfile.TemporaryDirectory() as folder:
        built = timing.in_parallel(lambda case: build(case, Path(folder)), CASES)
        plans = [(ours, timing.build_stock(model, {})) for model, ours in built]
        pairs = timing.in_parallel(lambda pair: [timing.start(plan) for plan in pair], plans)
    print("| Operator | Shape | Ours, ms | Stock, ms | Stock / ours |\n|---|---|---|---|---|")
    for (op, shape), pair in zip(CASES, pairs, strict=True):
        ours, stock = timing.race(pair, {})
        print(f"| {op} | {shape} | {ours:.3f} | {stock:.3f} | {stock / ours:.1f} |")


if __name__ == "__main__":
    main()

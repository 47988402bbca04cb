"""How the lowered selections, sorts and scatters grow with size: python -m benchmarks.indexing

Stock TensorRT-RTX builds none of them, so the peer is ONNX Runtime on the CPU. NMS also races
torchvision's on the GPU.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision

from benchmarks import timing

RANDOM = np.random.default_rng(0)
Case = tuple[str, str, dict[str, Any]]


def nms(boxes: int, classes: int, most: int, floor: float, objects: int = 0) -> Case:
    """The boxes are scattered, or else crowd around a few `objects`, so that most are dropped."""
    corner = RANDOM.uniform(0, 640, (1, boxes, 2))
    edges = np.concatenate([corner, corner + RANDOM.uniform(20, 120, corner.shape)], -1)
    if objects:
        edges = edges[:, RANDOM.integers(0, objects, boxes)] + RANDOM.normal(0, 5, edges.shape)
    feeds = {"boxes": edges, "scores": RANDOM.random((1, classes, boxes)) ** 20}
    text = f"""(float[1,{boxes},4] boxes, float[1,{classes},{boxes}] scores) => (int64[n,3] y)
        <int64[1] most = {{{most}}}, float[1] iou = {{0.5}}, float[1] floor = {{{floor}}}> {{
        y = NonMaxSuppression(boxes, scores, most, iou, floor) }}"""
    name = f"NMS, {boxes} boxes{f' on {objects} objects' * bool(objects)}, {classes} classes"
    return name + f", at most {most} of each" * (most < boxes), text, feeds


def in_torchvision(text: str, feeds: dict[str, Any]) -> float:
    """Median milliseconds of the threshold and `batched_nms`, which has no limit for a class."""
    floor = float(text.partition("floor = {")[2].partition("}")[0])
    boxes, scores = (torch.from_numpy(feeds[name][0]).cuda() for name in ("boxes", "scores"))
    start, end, times = torch.cuda.Event(True), torch.cuda.Event(True), []
    for _ in range(timing.ROUNDS * timing.RUNS_PER_ROUND):
        start.record()
        labels, places = torch.where(scores > floor)
        torchvision.ops.batched_nms(boxes[places], scores[labels, places], labels, 0.5)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def scatter(edges: int, nodes: int) -> Case:
    feeds = {
        "x": np.zeros((nodes, 64)),
        "i": RANDOM.integers(0, nodes, (edges, 1)),
        "u": RANDOM.integers(-3, 4, (edges, 64)).astype(float),
    }
    text = f"""(float[{nodes},64] x, int64[{edges},1] i, float[{edges},64] u)
        => (float[{nodes},64] y) {{ y = ScatterND<reduction = "add">(x, i, u) }}"""
    return f"ScatterND add, {edges} rows of 64", text, feeds


def sort(count: int) -> Case:
    text = f"""(float[{count}] x) => (float[{count}] y) <int64[1] k = {{{count}}}> {{
        y, i = TopK(x, k) }}"""
    return f"TopK, all of {count}", text, {"x": RANDOM.random(count)}


def non_zero(count: int) -> Case:
    text = f"(bool[{count}] x) => (int64[1,n] y) {{ y = NonZero(x) }}"
    return f"NonZero of {count}", text, {"x": RANDOM.random(count) < 0.5}


def build(text: str, folder: Path) -> tuple[Path, Path]:
    model = Path(tempfile.mkdtemp(dir=folder)) / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {text}'), model)
    return model, timing.build_ours(model, validate=False)[0]


def main() -> None:
    timing.print_machine()
    cases = [nms(8400, 80, 100, 0.25), nms(8400, 80, 100, 0.25, objects=40)]
    cases += [nms(25200, 1, 2**62, 0.0), scatter(10**5, 10**4)]
    cases += [scatter(10**6, 10**5), sort(10**4), sort(10**6), non_zero(2**24)]
    with tempfile.TemporaryDirectory() as folder:
        built = timing.in_parallel(lambda case: build(case[1], Path(folder)), cases)
        engines = timing.in_parallel(timing.start, [plan for _, plan in built])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # its threads race in a scatter
        sessions = [onnxruntime.InferenceSession(model, options) for model, _ in built]
    print("| Operator | Ours, ms | ONNX Runtime on one core, ms | CPU / ours | torchvision, ms |")
    print("|---" * 5 + "|")
    for (name, text, feeds), engine, session in zip(cases, engines, sessions, strict=True):
        feeds = {k: v.astype(np.float32) if v.dtype == float else v for k, v in feeds.items()}
        (ours,) = timing.race([engine], feeds)
        started = time.perf_counter()
        (want,) = session.run(None, feeds)
        theirs = (time.perf_counter() - started) * 1000
        if not np.array_equal(engine.collect(on_gpu=False)["y"], want):
            raise SystemExit(f"{name}: the results differ")
        peer = f"{in_torchvision(text, feeds):.2f}" if "boxes" in feeds else ""
        print(f"| {name} | {ours:.2f} | {theirs:.1f} | {theirs / ours:.1f} | {peer} |")


if __name__ == "__main__":
    main()

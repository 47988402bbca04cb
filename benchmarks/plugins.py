"""Time the plugins beside stock TensorRT, PyTorch, and a device copy or fill.

python benchmarks/plugins.py [--dtype float16] [--no-stock]

Needs a GPU and PyTorch. Prints Markdown tables.
"""

import argparse
import importlib
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import helper, numpy_helper

from trtgraft_plugins import Cumulative, Fill, LeakyRelu, Plugin, Tensor

BYTES = 256 * 2**20
RUNS = 15
Work = Callable[[], object]


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    plugin: Plugin
    pytorch: Callable[[Any, Any], object] | None  # of the input and the output
    stock: list[Any]  # ONNX nodes from "x" to "y", if this is to be compared with stock TensorRT


def cases(dtype: Any) -> Iterator[Case]:
    count = BYTES // np.dtype(dtype).itemsize
    flat = (count,)
    leaky = [helper.make_node("LeakyRelu", ["x"], ["y"], alpha=0.1)]
    activate = torch.nn.functional.leaky_relu
    yield Case("LeakyRelu", flat, LeakyRelu(0.1), lambda x, y: activate(x, 0.1), leaky)

    square, wide, tall = (count // 8192, 8192), (64, count // 64), (count // 64, 64)
    for shape, axis in [(flat, 0), (square, 1), (square, 0), (wide, 1), (tall, 1), (tall, 0)]:
        yield _scan(shape, axis, [_constant("axis", axis), _node("CumSum", "x", "axis")])
    for rest, axis in [((3,), 1), ((1001,), 1), ((1001,), 0), ((512, 256), 1), ((4096, 3), 1)]:
        yield _scan((count // math.prod(rest), *rest), axis, [])
    yield _scan((4, count // 4), 0, [])

    value = numpy_helper.from_array(np.array([3], dtype))
    constant = [_node("Shape", "x", output="dims"), _node("ConstantOfShape", "dims", value=value)]
    yield Case(
        "Constant", flat, Fill("constant", dtype, flat, 3), lambda x, y: y.fill_(3), constant
    )
    limits = [_constant(name, np.float32(n)) for name, n in (("a", 0), ("b", count), ("c", 1))]
    stock = [*limits, _node("Range", "a", "b", "c")] if dtype == "float32" else []
    ramp = Fill("linspace", dtype, flat)
    yield Case("Linspace", flat, ramp, lambda x, y: torch.arange(count, out=y), stock)
    grid = Fill("linspace", dtype, square, 0, (2, 1))
    yield Case("Linspace", square, grid, None, [])
    uniform, normal = Fill("uniform", dtype, flat), Fill("normal", dtype, flat)
    yield Case(
        "Uniform", flat, uniform, lambda x, y: y.uniform_(), [_node("RandomUniformLike", "x")]
    )
    yield Case("Normal", flat, normal, lambda x, y: y.normal_(), [_node("RandomNormalLike", "x")])


def _scan(shape: tuple[int, ...], axis: int, stock: list[Any]) -> Case:
    def cumsum(x: Any, y: Any) -> object:
        return torch.cumsum(x, axis, out=y)

    return Case(f"CumSum, axis {axis}", shape, Cumulative(axis), cumsum, stock)


def _node(op_type: str, *inputs: str, output: str = "y", **attributes: Any) -> Any:
    return helper.make_node(op_type, inputs, [output], **attributes)


def _constant(name: str, value: Any) -> Any:
    return _node("Constant", output=name, value=numpy_helper.from_array(np.array(value)))


def milliseconds(work: Work) -> float:
    """The median GPU time of one run. What takes over 20 ms is run only three times."""
    work()
    times: list[float] = []
    while len(times) < (3 if times and times[0] > 20 else RUNS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(1_000_000)  # the host gets ahead, so that its own time is not counted
        start.record()
        work()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times)


def host_microseconds(work: Work) -> float:
    """From the call until the result is ready."""
    times = []
    for _ in range(300):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def plugin_work(plugin: Plugin, x: Any, y: Any) -> Work:
    dtype, shape = np.dtype(str(x.dtype).removeprefix("torch.")), tuple(x.shape)
    state = torch.tensor([1, 2], device="cuda")
    inputs = [Tensor(x.data_ptr(), shape, dtype)]
    if isinstance(plugin, Fill):
        random = plugin.operation in ("uniform", "normal")
        inputs = [Tensor(state.data_ptr(), (2,), np.dtype(np.int64))] if random else []
    shapes, dtypes = [each.shape for each in inputs], [each.dtype for each in inputs]
    plugin.prepare(dtypes)
    workspace = torch.empty(plugin.workspace_size(shapes, dtypes), dtype=torch.uint8, device="cuda")
    outputs, stream = [Tensor(y.data_ptr(), shape, dtype)], torch.cuda.current_stream().cuda_stream

    def work(keep_alive: Any = state) -> None:
        plugin.enqueue(inputs, outputs, workspace.data_ptr(), stream)

    return work


def stock_plan(trt: Any, logger: Any, dtype: str, case: Case) -> Any:
    if not case.stock:
        return None
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, element, case.shape) for name in "xy")
    graph = helper.make_graph(case.stock, case.name, [x], [y])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model.SerializeToString()):
        return None
    return builder.build_serialized_network(network, builder.create_builder_config())


def stock_milliseconds(runtime: Any, plan: Any, x: Any, y: Any) -> float:
    engine = runtime.deserialize_cuda_engine(plan)
    context = engine.create_execution_context()
    context.set_tensor_address("x", x.data_ptr())
    context.set_tensor_address("y", y.data_ptr())

    def work() -> None:
        if not context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise RuntimeError("The stock engine did not run.")

    return milliseconds(work)


def large_tensors(dtype: str, trt: Any) -> None:
    chosen = list(cases(dtype))
    plans: list[Any] = [None] * len(chosen)
    if trt:
        logger = trt.Logger(trt.Logger.ERROR)
        runtime = trt.Runtime(logger)
        plans = [stock_plan(trt, logger, dtype, case) for case in chosen]
    source = torch.randn(chosen[0].shape, dtype=getattr(torch, dtype), device="cuda")
    target = torch.empty_like(source)
    copy = milliseconds(lambda: target.copy_(source))
    # As 32-bit words, because PyTorch's FP16 fill does not reach the memory's limit.
    fill = milliseconds(lambda: target.view(torch.int32).fill_(3))
    print(f"\n{dtype}: a copy takes {copy:.3f} ms and a fill {fill:.3f} ms.\n")
    print("| Operator | Shape | Plugin, ms | Over the floor | Stock, ms | PyTorch, ms |")
    print("|---|---|---|---|---|---|")
    for case, plan in zip(chosen, plans, strict=True):
        x, y = (each[: math.prod(case.shape)].view(case.shape) for each in (source, target))
        ours = milliseconds(plugin_work(case.plugin, x, y))
        ratio = ours / (fill if isinstance(case.plugin, Fill) else copy)
        stock = f"{stock_milliseconds(runtime, plan, x, y):.3f}" if plan else ""
        theirs = f"{milliseconds(partial(case.pytorch, x, y)):.3f}" if case.pytorch else ""
        cells = (case.name, list(case.shape), f"{ours:.3f}", f"{ratio:.2f}", stock, theirs)
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def small_tensors(dtype: Any) -> None:
    x = torch.randn(1024, dtype=getattr(torch, dtype), device="cuda")
    y = torch.empty_like(x)
    print("\n| 1024 values | Plugin: GPU, µs | With the host | PyTorch: GPU, µs | With the host |")
    print("|---|---|---|---|---|")
    for name, plugin, theirs in [
        ("LeakyRelu", LeakyRelu(), lambda: torch.nn.functional.leaky_relu(x)),
        ("CumSum", Cumulative(), lambda: torch.cumsum(x, 0, out=y)),
        ("Constant", Fill("constant", dtype, (1024,)), lambda: y.fill_(0)),
        ("Normal", Fill("normal", dtype, (1024,)), y.normal_),
    ]:
        works = (plugin_work(plugin, x, y), theirs)
        cells = [
            f"{1e3 * milliseconds(work):.1f} | {host_microseconds(work):.1f}" for work in works
        ]
        print("|", " | ".join([name, *cells]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", nargs="+", choices=["float32", "float16"], default=["float32"])
    parser.add_argument("--tensorrt", choices=["tensorrt_rtx", "tensorrt"], default="tensorrt_rtx")
    parser.add_argument("--no-stock", action="store_true", help="leave TensorRT out")
    options = parser.parse_args()
    trt = None if options.no_stock else importlib.import_module(options.tensorrt)
    stock = f", {trt.__name__} {trt.__version__}" if trt else ""
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}{stock}")
    with torch.cuda.stream(torch.cuda.Stream()):
        small_tensors(options.dtype[0])
        for dtype in options.dtype:
            large_tensors(dtype, trt)


if __name__ == "__main__":
    main()

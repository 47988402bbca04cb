"""How often `diagnose` names a planted fault: python -m benchmarks.diagnose [--level graph]

Each trial changes one node, chosen at random, in a copy of a generated model. Then it runs
`trtgraft diagnose MODEL --against COPY`, which at level `engine` builds and runs the copy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx

WIDTH = 32

# A residual block with a written-out normalisation, GELU and a gate: 25 nodes.
_BLOCK = """
    mean# = ReduceMean<axes = [-1]>(x#)
    centred# = Sub(x#, mean#)
    square# = Mul(centred#, centred#)
    variance# = ReduceMean<axes = [-1]>(square#)
    padded# = Add(variance#, epsilon)
    deviation# = Sqrt(padded#)
    normal# = Div(centred#, deviation#)
    scaled# = Mul(normal#, gain#)
    shifted# = Add(scaled#, offset#)
    mixed# = MatMul(shifted#, weight#)
    biased# = Add(mixed#, bias#)
    narrow# = Div(biased#, root2)
    error# = Erf(narrow#)
    lifted# = Add(error#, one)
    product# = Mul(biased#, lifted#)
    gelu# = Mul(product#, half)
    gate# = Sigmoid(shifted#)
    gated# = Mul(gelu#, gate#)
    leaky# = LeakyRelu<alpha = 0.2>(biased#)
    bounded# = Tanh(leaky#)
    size# = Abs(bounded#)
    damped# = Mul(size#, half)
    update# = Sub(gated#, damped#)
    step# = Mul(update#, half)
    x@ = Add(x#, step#)"""

# What each operator is mistaken for. Every result stays finite.
_MISTAKES = {
    "Add": "Max",
    "Sub": "Add",
    "Mul": "Max",
    "Div": "Mul",
    "ReduceMean": "ReduceMax",
    "Sqrt": "Sigmoid",
    "Erf": "Sigmoid",
    "Sigmoid": "Tanh",
    "Tanh": "Sigmoid",
    "Abs": "Relu",
}


def deep_model(blocks: int = 20) -> onnx.ModelProto:
    body = "".join(_BLOCK.replace("#", str(i)).replace("@", str(i + 1)) for i in range(blocks))
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        deep (float[8,{WIDTH}] x0) => (float[8,{WIDTH}] x{blocks})
        <float epsilon = {{0.5}}, float root2 = {{1.4142135}}, float one = {{1}},
         float half = {{0.5}}> {{ {body} }}"""
    )
    random = np.random.default_rng(0)
    for block in range(blocks):
        for name, values in {
            "gain": random.uniform(0.5, 1.5, WIDTH),
            "offset": random.normal(0, 0.5, WIDTH),
            "bias": random.normal(0, 0.5, WIDTH),
            "weight": random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)),
        }.items():
            tensor = onnx.numpy_helper.from_array(values.astype(np.float32), f"{name}{block}")
            model.graph.initializer.append(tensor)
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def with_fault(model: onnx.ModelProto, index: int) -> onnx.ModelProto:
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    node = faulty.graph.node[index]
    if node.op_type == "LeakyRelu":
        node.attribute[0].f = 0.9
    elif node.op_type == "MatMul":
        weight = next(t for t in faulty.graph.initializer if t.name == node.input[1])
        transposed = onnx.numpy_helper.to_array(weight).T
        weight.CopyFrom(onnx.numpy_helper.from_array(transposed, weight.name))
    else:
        node.op_type = _MISTAKES[node.op_type]
    return faulty


def trial(model: onnx.ModelProto, index: int, folder: Path, level: str) -> bool:
    faulty, report = folder / f"{index}.onnx", folder / f"{index}.json"
    onnx.save(with_fault(model, index), faulty)
    command = ["diagnose", folder / "model.onnx", "--against", faulty, "--report", report]
    started = time.monotonic()
    subprocess.run(
        [sys.executable, "-m", "trtgraft", *command, "--require", level], capture_output=True
    )
    result, planted = json.loads(report.read_text()), model.graph.node[index].name
    found = result["diagnosis"] or {}
    named = (found.get("kind"), found.get("node"), result["level"]) == ("faulty", planted, level)
    print(
        f"{'named ' if named else 'MISSED'} {planted:18} {found.get('builds')} builds, "
        f"{time.monotonic() - started:.1f} s: {result['summary']}",
        flush=True,
    )
    return named


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--level", choices=("graph", "engine"), default="engine")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    model = deep_model()
    count = len(model.graph.node)
    places = np.random.default_rng(arguments.seed).choice(count, arguments.trials, replace=False)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(arguments.jobs) as pool:
        onnx.save(model, Path(name) / "model.onnx")
        named = list(
            pool.map(lambda i: trial(model, i, Path(name), arguments.level), places.tolist())
        )
    print(f"{sum(named)} of {len(named)} faults named among {count} nodes, at {arguments.level}")
    sys.exit(not all(named))


if __name__ == "__main__":
    main()

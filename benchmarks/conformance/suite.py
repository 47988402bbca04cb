"""The tests, with their integer parameters frozen, and one small file that holds them all."""

import io
import json
import tarfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

SCHEMA = 1

# The operands that exporters write as constants. The tests make them inputs.
_PARAMETERS = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(
        ("AffineGrid", "CenterCropPad", "CumProd", "CumSum", "Expand", "Reshape"), (1,)
    ),
    **dict.fromkeys(("Split", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze"), (1,)),
    **dict.fromkeys(("DFT", "Col2Im"), (1, 2)),
    **dict.fromkeys(("MaxUnpool", "NonMaxSuppression"), (2,)),
    **dict.fromkeys(("MelWeightMatrix", "Range"), (0, 1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "Loop": (0,),
    "Resize": (3,),
    "Slice": (1, 2, 3, 4),
}


@dataclass(frozen=True)
class Test:
    name: str
    op: str
    model: onnx.ModelProto
    data: onnx.GraphProto  # its initializers are the inputs, then the expected outputs
    rtol: float
    atol: float

    @property
    def feeds(self) -> dict[str, np.ndarray]:
        return self._arrays(self.data.initializer[: len(self.model.graph.input)])

    @property
    def expected(self) -> dict[str, np.ndarray]:
        return self._arrays(self.data.initializer[len(self.model.graph.input) :])

    @staticmethod
    def _arrays(tensors) -> dict[str, np.ndarray]:
        return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


def generate() -> list[Test]:
    """From the installed onnx."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = {case.name: case for case in collect_testcases(None)}
    # An expanded test has the parameters and the operator of the test that it expands.
    twins = {name: cases.get(name.partition("_expanded")[0], case) for name, case in cases.items()}
    return [_test(cases[name], twins[name].model.graph) for name in sorted(cases)]


def _test(case, plain: onnx.GraphProto) -> Test:
    model, data = onnx.ModelProto(), onnx.GraphProto()
    model.CopyFrom(case.model)
    graph, (inputs, outputs) = model.graph, case.data_sets[0]
    if all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output)):
        parameters = _parameters(plain)
        for info, value in zip(list(graph.input), inputs, strict=True):
            tensor = _tensor(value, info.name)
            integer = tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
            if integer and info.name in parameters:
                graph.input.remove(info)
                graph.initializer.append(tensor)
            else:
                data.initializer.append(tensor)
        data.initializer.extend(map(_tensor, outputs, (info.name for info in graph.output)))
    return Test(case.name, plain.node[-1].op_type, model, data, case.rtol, case.atol)


def _parameters(graph: onnx.GraphProto) -> set[str]:
    return {
        name
        for node in graph.node
        for index, name in enumerate(node.input)
        if index
        in ((1,) if node.op_type.startswith("Reduce") else _PARAMETERS.get(node.op_type, ()))
    }


def _tensor(value, name: str) -> onnx.TensorProto:
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    return onnx.numpy_helper.from_array(np.asarray(array), name)


def save(tests: list[Test], path: Path) -> None:
    """For a machine whose onnx is too old to generate them."""
    rows = [[test.name, test.op, test.rtol, test.atol] for test in tests]
    index = {"schema": SCHEMA, "onnx": onnx.__version__, "tests": rows}
    parts = [json.dumps(index).encode()]
    parts += [proto.SerializeToString() for test in tests for proto in (test.model, test.data)]
    with tarfile.open(path, "w:xz", preset=9) as archive:
        for number, part in enumerate(parts):
            member = tarfile.TarInfo(str(number))
            member.size = len(part)
            archive.addfile(member, io.BytesIO(part))


def load(path: Path) -> tuple[list[Test], str]:
    """The tests, and the version of onnx that generated them."""
    try:
        with tarfile.open(path, "r|xz") as archive:
            first, *parts = [archive.extractfile(member).read() for member in archive]
        index = json.loads(first)
    except (OSError, tarfile.TarError, ValueError) as problem:
        raise SystemExit(f"Cannot read the tests in {path} ({problem}). Run `save`.") from None
    if index.get("schema") != SCHEMA:
        raise SystemExit(f"{path} is of another version. Run `save` again.")
    models = map(onnx.ModelProto.FromString, parts[::2])
    data = map(onnx.GraphProto.FromString, parts[1::2])
    rows = zip(index["tests"], models, data, strict=True)
    return [Test(*row[:2], model, values, *row[2:]) for row, model, values in rows], index["onnx"]

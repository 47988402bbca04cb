"""Files that must be refused, each with the words that the refusal must hold."""

import os
import pickle

import numpy as np
import onnx

from tests.support import parse, save
from trtgraft.graph.io.soundness import DEEPEST_CALLS, DEEPEST_NESTING

WEIGHT = np.arange(6000, dtype=np.float32)
NEG = "(float[2] x) => (float[2] y) { y = Neg(x) }"


def weighted():
    model = parse("(float[6000] x) => (float[6000] y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    return model


def nested(depth):
    """Built in place, since protobuf would not copy a message that is too deep."""
    model = parse("(float[2] x, bool c) => (float[2] y0) { }")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        for name, output in (("else_branch", f"e{level}"), ("then_branch", f"y{level + 1}")):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.name = name
            graph.output.append(onnx.helper.make_tensor_value_info(output, 1, [2]))
            if name == "else_branch":
                graph.node.add(op_type="Abs", input=["x"], output=[output])
    graph.node.add(op_type="Neg", input=["x"], output=[f"y{depth}"])
    return model


def calling(depth, body="y = f.f{next}(x)", last="y = Neg(x)"):
    header = '<domain: "f", opset_import: ["" : 17, "f" : 1]>'
    bodies = [*(body.format(next=i + 1) for i in range(depth - 1)), last]
    return parse(
        '<ir_version: 8, opset_import: ["" : 17, "f" : 1]>'
        "model (float[2] x) => (float[2] y) { y = f.f0(x) }"
        + " ".join(f"{header} f{i} (x) => (y) {{ {text} }}" for i, text in enumerate(bodies))
    )


def _bytes(data, size=None):
    def write(folder):
        (path := folder / "model.onnx").write_bytes(data)
        os.truncate(path, size or len(data))  # a hole, which takes no space
        return path

    return write


def _model(make, *arguments):
    return lambda folder: _bytes(make(*arguments).SerializeToString())(folder)


def _body(text, x="float[2] x"):
    return lambda folder: save(f"({x}) => (float[2] y) {{ {text} }}", folder)


def _weight(**fields):
    def write(folder):
        model = parse("(float[2] x) => (float[2] y) { y = Mul(x, w) }")
        model.graph.initializer.add(name="w", **{"data_type": 1, "dims": [2], **fields})
        return save(model, folder)

    return write


def _external(location, link=None, in_function=False, **entries):
    def write(folder):
        (home := folder / "home").mkdir()
        for path in (folder / "outside.data", home / "inside.data"):
            path.write_bytes(WEIGHT.tobytes())
        if link:
            (home / location).symlink_to(link)
        tensor = onnx.TensorProto(name="w", dims=[6000], data_type=1, data_location=1)
        for key, value in {"location": location.format(folder), **entries}.items():
            tensor.external_data.add(key=key, value=value)
        if in_function:
            model = calling(1, last="w = Constant<value = float {1}>() y = Mul(x, w)")
            model.functions[0].node[0].attribute[0].t.CopyFrom(tensor)
        else:
            model = weighted()
            model.graph.initializer[0].CopyFrom(tensor)
        return _bytes(model.SerializeToString())(home)

    return write


def _pipe(folder):
    os.mkfifo(folder / "model.onnx")
    return folder / "model.onnx"


def _twice():
    model = weighted()
    model.graph.initializer.append(onnx.numpy_helper.from_array(-WEIGHT, "w"))
    return model


_LATIN = parse(NEG.replace("x", "QQ")).SerializeToString().replace(b"QQ", b"\xe9\xe9")
_DOUBLING = "t = f.f{next}(x) y = f.f{next}(t)"

BAD_MODELS = {
    "empty": (_bytes(b""), "empty"),
    "truncated": (_bytes(weighted().SerializeToString()[:-9000]), "cut short"),
    "html": (_bytes(b"\xef\xbb\xbf\n<!DOCTYPE html><html>"), "web page"),
    "lfs": (_bytes(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
    "checkpoint of 5 GB": (_bytes(b"PK\x03\x04archive", 5 * 2**30), "PyTorch"),
    "pickle": (_bytes(pickle.dumps({"weight": [1.0]}, protocol=2)), "PyTorch"),
    "engine": (_bytes(b"ftrt\0\0\0\0"), "TensorRT engine"),
    "5 GB": (_bytes(b"\x08\x08", 5 * 2**30), "over 2 GB"),
    "absent": (lambda folder: folder / "model.onnx", "No such file"),
    "folder": (lambda folder: folder, "a folder"),
    "pipe": (_pipe, "device"),
    "missing data": (_external("absent.data"), "missing"),
    "data above": (_external("../outside.data"), "leaves the model's folder"),
    "absolute data": (_external("{}/outside.data"), "leaves the model's folder"),
    "linked data": (_external("link", "../outside.data"), "leaves the model's folder"),
    "function's data": (_external("../outside.data", in_function=True), "leaves the model's"),
    "looped link": (_external("link", "link"), "unreadable"),
    "NUL in location": (_external("a\0b"), "unreadable"),
    "data past the end": (_external("inside.data", offset="8", length="24000"), "does not hold"),
    "too little data": (_external("inside.data", length="12000"), "does not fit"),
    "short raw data": (_weight(raw_data=bytes(7)), "does not fit"),
    "no data": (_weight(dims=[10**10]), "does not fit"),
    "negative size": (_weight(dims=[-1, -2], float_data=[1, 2]), "does not fit"),
    "unknown type": (_weight(data_type=99), "no known type"),
    "cycle": (_body("a = Neg(y) y = Neg(a)"), "cycle"),
    "dangling": (_body("y = Neg(ghost)"), "nothing produces"),
    "dangling output": (_body("z = Neg(x)"), "nothing produces"),
    "duplicate": (_body("y = Neg(x) y = Abs(x)"), "produced twice"),
    "duplicate input": (_body("y = Neg(x)", "float[2] x, float[3] x"), "produced twice"),
    "duplicate weight": (_model(_twice), "produced twice"),
    "not UTF-8": (_bytes(_LATIN), "not UTF-8"),
    "missing operand": (_body("y = CumSum(x)"), "lacks one of its 2 inputs"),
    "missing attribute": (_body("y = Cast(x)"), "lacks the attribute 'to'"),
    "mistyped attribute": (_body('y = LeakyRelu<alpha = "a">(x)'), "'alpha' of the wrong type"),
    "nested": (_model(nested, DEEPEST_NESTING + 1), "flatter"),
    "nested past protobuf": (_model(nested, 60), "flatter"),
    "deep calls": (_model(calling, DEEPEST_CALLS + 1), "nests functions"),
    "recursion": (_model(calling, 2, "y = f.f{next}(x)", "y = f.f0(x)"), "calls itself"),
    "2^40 nodes": (_model(calling, 41, _DOUBLING), "1,000,000 nodes"),
    "huge input": (_body("y = Neg(x)", "float[100000,100000] x"), "elements"),
    "rank 70": (_body("y = Neg(x)", f"float{[1] * 70} x"), "70 dimensions"),
}

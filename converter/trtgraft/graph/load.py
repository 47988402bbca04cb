"""Read a model file, and say clearly what is wrong with one that cannot be read."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from trtgraft.core.errors import ConversionError, InputError, first_line
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.graph import weights
from trtgraft.graph.infer import infer
from trtgraft.graph.protos import onnx_type, spec_of
from trtgraft.graph.tidy import tensor_names, tidy

_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer. Fetch the model with `git lfs pull`",
    b"<": "a web page. Download the model file itself",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    b"\x80": "a pickle, such as a PyTorch checkpoint. Export it with torch.onnx.export",
    **dict.fromkeys((b"ftrt", b"vtrt"), "a TensorRT engine. Give the model that it was built from"),
}


@dataclass(frozen=True)
class Model:
    """A tidy model with its local functions inlined. Its large weights are in `folder`."""

    proto: onnx.ModelProto
    folder: Path
    sha256: str

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """What a caller supplies. A model that was rewritten before has the noise state too."""
        return tuple(spec_of(info) for info in self.proto.graph.input if info.name != RNG_INPUT)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec_of(o) for o in self.proto.graph.output if o.name != OVERFLOW_OUTPUT)


def load_model(path: Path, folder: Path) -> Model:
    try:
        data = path.read_bytes()
    except OSError as problem:
        raise InputError(f"Cannot read the model {path}: {problem.strerror}.") from None
    proto, digest = _parse(data, path), hashlib.sha256(data)
    del data
    digest.update(b"".join(weights.set_aside(proto, path, folder)))
    # A message keeps the memory of cleared fields; a copy does not.
    proto = inline_functions(onnx.ModelProto.FromString(proto.SerializeToString()))
    _check_interface(proto)
    _type_the_outputs(proto)
    return Model(proto, folder, digest.hexdigest())


def _parse(data: bytes, path: Path) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(data)
        if proto.graph.output and proto.opset_import:
            return proto
    except DecodeError:
        pass
    start = data[:256].lstrip(b"\xef\xbb\xbf \t\r\n")
    guesses = (guess for magic, guess in _LOOKALIKES.items() if start.startswith(magic))
    otherwise = "damaged, cut short or of another format" if data else "empty"
    guess = next(guesses, f"{otherwise}. Export or download it again")
    raise InputError(f"{path} is not an ONNX model: it is {guess}.")


def inline_functions(proto: onnx.ModelProto) -> onnx.ModelProto:
    """And tidy. Each call then has nodes of its own, with its own shapes and its own noise."""
    try:
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
    except (RuntimeError, onnx.checker.ValidationError) as problem:
        raise InputError(
            f"The model's local functions cannot be inlined: {first_line(problem)}. "
            "Export it without functions."
        ) from None
    tidy(proto)
    return proto


def _type_the_outputs(proto: onnx.ModelProto) -> None:
    """ONNX Runtime infers an output's type where it is left out, and the parser does not."""
    if untyped := [info for info in proto.graph.output if not info.type.tensor_type.elem_type]:
        facts = infer(proto)
        for info in (info for info in untyped if facts[info.name].dtype is not None):
            info.type.tensor_type.elem_type = onnx_type(facts[info.name].dtype)


def _check_interface(proto: onnx.ModelProto) -> None:
    for info in (*proto.graph.input, *proto.graph.output):
        kind = info.type.WhichOneof("value") or "tensor_type"
        if kind != "tensor_type" or info.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            what = "string" if kind == "tensor_type" else kind.removesuffix("_type")
            raise ConversionError(
                f"{info.name!r} is a {what}, and an engine takes and returns only numeric tensors. "
                "Export the model without that part."
            )
    for info in proto.graph.input:
        if not info.type.tensor_type.elem_type:
            raise InputError(f"Input {info.name!r} has no type. Export the model again.")
    names = set(tensor_names(proto.graph))
    for name, place in ((RNG_INPUT, proto.graph.input), (OVERFLOW_OUTPUT, proto.graph.output)):
        if name in names and all(info.name != name for info in place):
            raise InputError(f"The name {name!r} is reserved. Rename that tensor.")

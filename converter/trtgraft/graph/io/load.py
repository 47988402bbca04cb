"""Read a model file, and say clearly what is wrong with one that cannot be read."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from trtgraft.core.errors import ConversionError, InputError, first_line
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.core.magic_bytes import START_BYTES, check_model_start
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.io import soundness, weights
from trtgraft.graph.io.mixed_integers import with_integers_widened
from trtgraft.graph.io.sparse import make_dense
from trtgraft.graph.io.tidy import tensor_names, tidy
from trtgraft.graph.protos import onnx_type, spec_of

_LARGEST_FILE = 2**31 - 1
_WITHOUT_ZIPMAP = (
    "Export the classifier with the option zipmap=False and with integer labels, and then convert "
    "it with `--fallback onnxruntime`."
)


@dataclass(frozen=True)
class Model:
    """A tidy model with its local functions inlined. Its large weights are in `folder`."""

    proto: onnx.ModelProto
    folder: Path
    file_digest: bytes
    external: Sequence[weights.Extent]  # in the user's own files

    @cached_property
    def sha256(self) -> str:
        """The hash of the file and its external data. That data is read only on first use."""
        if not self.external:
            return self.file_digest.hex()
        digests = (extent.digest() for extent in self.external)
        return hashlib.sha256(b"".join([self.file_digest, *digests])).hexdigest()

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The inputs that a caller supplies, without the noise state of a rewritten model."""
        return tuple(spec_of(info) for info in self.proto.graph.input if info.name != RNG_INPUT)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec_of(o) for o in self.proto.graph.output if o.name != OVERFLOW_OUTPUT)


def load_model(path: Path, folder: Path) -> Model:
    proto, file_digest = _read(path)
    soundness.check_file(proto, path)
    extents = weights.external_extents(proto, path)
    weights.set_aside(proto, path, folder)
    if proto.functions:  # The inliner of onnx 1.23 lets a sparse initializer hide an argument.
        make_dense(proto, folder)
    # A message keeps the memory of cleared fields; a copy does not.
    proto = _inlined(onnx.ModelProto.FromString(proto.SerializeToString()))
    make_dense(proto, folder)
    soundness.check_graph(proto)
    tidy(proto)
    _check_interface(proto)
    proto = with_integers_widened(proto, folder)
    _type_the_outputs(proto)
    return Model(proto, folder, file_digest, extents)


def data_files(path: Path) -> set[Path]:
    """Return the files that a model names for its external data, even if it cannot be loaded."""
    with suppress(OSError, DecodeError):  # Such a file names none.
        if path.stat().st_size <= _LARGEST_FILE:
            return weights.named_files(onnx.ModelProto.FromString(path.read_bytes()), path)
    return set()


def _read(path: Path) -> tuple[onnx.ModelProto, bytes]:
    """Return the model and the hash of its file."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is a folder or a device.", "Give the .onnx file itself.")
        with path.open("rb") as file:
            check_model_start(path, file.read(START_BYTES))
            if file.seek(0, os.SEEK_END) > _LARGEST_FILE:
                raise InputError(
                    f"{path} is over 2 GB, which no ONNX file can be.",
                    "Save it with external data.",
                )
            file.seek(0)
            data = file.read()
    except OSError as problem:
        raise InputError(
            f"Cannot read the model {path}: {problem.strerror}.", "Check the path."
        ) from None
    return _parse(data, path), hashlib.sha256(data).digest()


def _parse(data: bytes, path: Path) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(data)
        if proto.graph.output and proto.opset_import:
            return proto
    except DecodeError as problem:
        if "depth" in str(problem).lower():
            raise InputError(f"{path} {soundness.TOO_DEEP}.") from None
    state = "damaged, cut short or of another format" if data else "empty"
    raise InputError(f"{path} is not an ONNX model: it is {state}.", "Export or download it again.")


def inline_functions(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Inline local functions and tidy the result, so each call has its own shapes and noise."""
    proto = _inlined(proto)
    tidy(proto)
    return proto


def _inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    try:
        if proto.functions:
            proto = onnx.inliner.inline_local_functions(proto, convert_version=True)
    except Exception as problem:  # the inliner raises several unrelated types
        raise InputError(
            f"The model's local functions cannot be inlined: {first_line(problem)}.",
            "Export it without functions.",
        ) from None
    return proto


def _type_the_outputs(proto: onnx.ModelProto) -> None:
    """Fill in missing output types, which ONNX Runtime infers and the parser does not."""
    if untyped := [info for info in proto.graph.output if not info.type.tensor_type.elem_type]:
        facts = infer(proto)
        for info in (info for info in untyped if facts[info.name].dtype is not None):
            info.type.tensor_type.elem_type = onnx_type(facts[info.name].dtype)


def _check_interface(proto: onnx.ModelProto) -> None:
    is_zipped = any(node.op_type == "ZipMap" for node in proto.graph.node)
    for info in (*proto.graph.input, *proto.graph.output):
        kind = info.type.WhichOneof("value") or "tensor_type"
        if kind != "tensor_type" or info.type.tensor_type.elem_type == onnx.TensorProto.STRING:
            what = "string" if kind == "tensor_type" else kind.removesuffix("_type")
            raise ConversionError(
                f"{info.name!r} is a {what}, and an engine takes and returns only numeric tensors.",
                _WITHOUT_ZIPMAP if is_zipped else "Export the model without that part.",
            )
    for info in proto.graph.input:
        if not info.type.tensor_type.elem_type:
            raise InputError(f"Input {info.name!r} has no type.", "Export the model again.")
        soundness.check_input_size(info)
    names = set(tensor_names(proto.graph))
    for name, place in ((RNG_INPUT, proto.graph.input), (OVERFLOW_OUTPUT, proto.graph.output)):
        if name in names and all(info.name != name for info in place):
            raise InputError(f"The name {name!r} is reserved.", "Rename that tensor.")

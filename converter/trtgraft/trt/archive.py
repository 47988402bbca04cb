"""The file format of a staged engine: a zip of `stages.json` and each stage's plan or model."""

import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError, first_line
from trtgraft.core.interface import TensorSpec
from trtgraft.core.records import from_json
from trtgraft.core.shapes import Profile

SCHEMA = 1
_INDEX = "stages.json"


@dataclass(frozen=True)
class PluginCall:
    """A stage that runs one plugin. A shape input arrives as an empty tensor of [0, *values]."""

    op_type: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class CpuModel:
    """A stage that runs on the CPU, as a serialised model for ONNX Runtime."""

    serialised: bytes


StoredStage = bytes | PluginCall | CpuModel  # bytes are an engine's plan


@dataclass(frozen=True)
class Archive:
    """A staged engine: its interface, its shape ranges, and its stages in running order."""

    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    profile: Profile
    stages: Sequence[StoredStage]


def write_archive(archive: Archive, path: Path) -> None:
    entries = []
    with zipfile.ZipFile(path, "w") as file:
        for number, stage in enumerate(archive.stages):
            if isinstance(stage, PluginCall):
                entries.append({"kind": "plugin", **asdict(stage)})
            elif isinstance(stage, CpuModel):
                entries.append({"kind": "onnxruntime", "model": f"{number}.onnx"})
                file.writestr(f"{number}.onnx", stage.serialised)
            else:
                entries.append({"kind": "engine", "plan": f"{number}.engine"})
                file.writestr(f"{number}.engine", stage)
        index = {
            "schema": SCHEMA,
            "inputs": list(map(asdict, archive.inputs)),
            "outputs": list(map(asdict, archive.outputs)),
            "profile": {name: asdict(span) for name, span in archive.profile.items()},
            "stages": entries,
        }
        file.writestr(_INDEX, json.dumps(index, indent=2))


def _read_stage(file: zipfile.ZipFile, kind: str, **fields: Any) -> StoredStage:
    if kind == "engine":
        return file.read(fields["plan"])
    return CpuModel(file.read(fields["model"])) if kind == "onnxruntime" else PluginCall(**fields)


def read_archive(path: Path, data: bytes | None = None) -> Archive | None:
    """Read a staged engine, from `data` if the file has been read. A plain plan gives None."""
    data = path.read_bytes() if data is None else data
    if not data.startswith(b"PK\x03\x04"):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            index = json.loads(file.read(_INDEX))
            if index["schema"] > SCHEMA:
                raise InputError(f"{path} was written by a newer trtgraft.", "Upgrade to run it.")
            stages = [_read_stage(file, **entry) for entry in index["stages"]]
        inputs, outputs = (from_json(list[TensorSpec], index[key]) for key in ("inputs", "outputs"))
        return Archive(inputs, outputs, from_json(Profile, index["profile"]), stages)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as problem:
        raise InputError(
            f"{path} is not a whole staged engine ({first_line(problem)}).",
            "Convert the model again.",
        ) from None

"""A staged engine on disk: one zip, with `stages.json` and a file for each engine or CPU stage."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError, first_line
from trtgraft.core.interface import TensorSpec
from trtgraft.core.manifest import profile_from_json, spec_from_json
from trtgraft.core.shapes import Profile

SCHEMA = 1
_INDEX = "stages.json"


@dataclass(frozen=True)
class PluginCall:
    """A shape input is an empty tensor here, whose dimensions past the first are the values."""

    op_type: str
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class CpuModel:
    """An ONNX model for ONNX Runtime."""

    serialised: bytes


StoredStage = bytes | PluginCall | CpuModel  # bytes are an engine's plan


@dataclass(frozen=True)
class Archive:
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


def read_archive(path: Path) -> Archive | None:
    """None for a plain plan."""
    with path.open("rb") as raw:
        if raw.read(4) != b"PK\x03\x04":
            return None
    try:
        with zipfile.ZipFile(path) as file:
            index = json.loads(file.read(_INDEX))
            if index["schema"] > SCHEMA:
                raise InputError(f"{path} was written by a newer trtgraft. Upgrade to run it.")
            stages = [_read_stage(file, **entry) for entry in index["stages"]]
        inputs, outputs = (list(map(spec_from_json, index[key])) for key in ("inputs", "outputs"))
        return Archive(inputs, outputs, profile_from_json(index["profile"]), stages)
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as problem:
        raise InputError(
            f"{path} is not a whole staged engine ({first_line(problem)}). Convert the model again."
        ) from None

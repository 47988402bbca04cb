"""One request, as it travels to the child process."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from trtgraft.core.defaults import MAX_BUILDS
from trtgraft.core.files import data_path
from trtgraft.core.manifest import manifest_path
from trtgraft.core.options import Options

_DATA_SUFFIXES = (".npy", ".npz", ".json", ".pb")


@dataclass(frozen=True)
class Job:
    """One command with its arguments, as it is sent to the child process."""

    command: str
    options: Options = field(default_factory=Options)
    model: Path | None = None
    engine: Path | None = None
    output: Path | None = None
    scratch: Path | None = None  # where the result is also left, for a caller that wants no file
    rng: tuple[int, int] | None = None
    runs: int = 100
    layers: bool = False  # for `bench`
    against: Path | None = None  # for `diagnose`: the model to build, where it is not `model`
    max_builds: int = MAX_BUILDS
    served_name: str | None = None  # for `export-triton`, whose output is a folder
    python_backend: bool = False
    gpu: str | None = None  # the child's CUDA_VISIBLE_DEVICES

    @property
    def models(self) -> list[Path]:
        """The ONNX files that the job reads."""
        return [Path(path) for path in (self.model, self.against, self.options.reference) if path]

    @property
    def build_log(self) -> Path | None:
        """Where TensorRT's messages go, if the builder is verbose."""
        return Path(f"{self.output}.log") if self.output and self.options.builder.verbose else None

    @property
    def sources(self) -> list[Path]:
        paths = self.models
        paths += [self.engine, manifest_path(self.engine)] if self.engine else []
        if self.options.replay:
            replayed = {Path(self.options.replay), manifest_path(Path(self.options.replay))}
            own = [self.output, manifest_path(self.output)] if self.output else []
            # A conversion may replay the engine that it replaces.
            if {*map(os.path.realpath, own)}.isdisjoint(map(os.path.realpath, replayed)):
                paths += replayed
        data = self.options.data_paths
        held = (p for d in data for p in d.glob("**/*") if p.suffix.lower() in _DATA_SUFFIXES)
        return [*paths, *data, *held, *map(Path, self.options.plugins)]

    @property
    def destinations(self) -> list[Path]:
        output = None if self.command == "export-triton" else self.output
        paths = [
            Path(path)
            for path in (
                output,
                self.options.save_onnx,
                self.options.builder.timing_cache,
                self.build_log,
            )
            if path
        ]
        if self.output and self.command in ("convert", "tune"):
            paths.append(manifest_path(self.output))
        if self.output and self.command == "diagnose":
            paths += repro_companions(self.output)
        models = [self.options.save_onnx, self.command in ("rewrite", "diagnose") and self.output]
        paths += [data_path(Path(model)) for model in models if model]
        return [*paths, *self.options.report_files.values()]


def repro_companions(model: Path) -> tuple[Path, Path]:
    """The inputs and the notes that go with a shrunk model."""
    return model.parent / f"{model.stem}.npz", model.parent / f"{model.stem}.txt"

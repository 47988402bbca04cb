"""CUDA C++ to machine code, by NVRTC. Needs no GPU."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from trtgraft_plugins.runtime import cache as disk
from trtgraft_plugins.runtime.errors import PluginError

# By pathfinder's name: a header to know the folder by, one that gives its version, and its wheel.
_LIBRARIES = {
    "cudart": ("cuda_fp16.h", "cuda_runtime_api.h", "nvidia-cuda-runtime"),
    "cccl": ("cub/block/block_scan.cuh", "cub/version.cuh", "nvidia-cuda-cccl"),
}


def compile_source(source: Path, defines: Mapping[str, object], architecture: int) -> bytes:
    """A cubin for `architecture` (90 is compute capability 9.0), from the cache if it is there."""
    options = ["--std=c++17", "-default-device", _target(architecture)]
    options += [f"-D{name}={value}" for name, value in sorted(defines.items())]
    folders = [source.parent, Path(__file__).parent]
    headers = [header for folder in folders for header in sorted(folder.glob("*.cuh"))]
    headers += [_include_folder(name) / files[1] for name, files in _LIBRARIES.items()]
    try:
        texts = [file.read_bytes() for file in (source, *headers)]
    except OSError as problem:
        raise PluginError(f"Cannot read {problem.filename}: {problem.strerror}.") from None
    key = hashlib.sha256(repr((_call(nvrtc.nvrtcVersion()), options, texts)).encode()).hexdigest()
    if (image := disk.read(key)) is None:
        options += [f"-I{folder}" for folder in (*folders, *map(_include_folder, _LIBRARIES))]
        image = _compile(source.name, texts[0], options)
        disk.write(key, image)
    return image


def _target(architecture: int) -> str:
    """For a GPU newer than NVRTC, PTX, which the driver finishes."""
    try:
        (supported,) = _call(nvrtc.nvrtcGetSupportedArchs())
    except RuntimeError as problem:
        raise PluginError("Cannot load NVRTC. Run: pip install nvidia-cuda-nvrtc") from problem
    if architecture in supported:
        return f"-arch=sm_{architecture}"
    if older := [each for each in supported if each < architecture]:
        return f"-arch=compute_{max(older)}"
    raise PluginError(f"NVRTC cannot compile for compute capability {architecture / 10}.")


def _compile(name: str, text: bytes, options: list[str]) -> bytes:
    (program,) = _call(nvrtc.nvrtcCreateProgram(text, name.encode(), 0, [], []))

    def fetch(size_of: Any, copy: Any) -> bytes:
        buffer = bytearray(*_call(size_of(program)))
        if buffer:
            _call(copy(program, buffer))
        return bytes(buffer)

    try:
        (status,) = nvrtc.nvrtcCompileProgram(
            program, len(options), list(map(os.fsencode, options))
        )
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0")
            raise PluginError(f"{name} does not compile:\n{log.decode(errors='replace')}")
        cubin = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return cubin or fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _include_folder(library: str) -> Path:
    """From a wheel if there is one, else from a CUDA toolkit."""
    header, _, wheel = _LIBRARIES[library]
    toolkits = [Path("/usr/local/cuda")]
    if nvcc := shutil.which("nvcc"):
        toolkits.insert(0, Path(nvcc).resolve().parent.parent)
    folders = [toolkit / part for toolkit in toolkits for part in ("include/cccl", "include")]
    if found := pathfinder.find_nvidia_header_directory(library):
        folders.insert(0, Path(found))
    for folder in folders:
        if (folder / header).is_file():
            return folder
    raise PluginError(f"Cannot find the CUDA header {header}. Run: pip install {wheel}")


def _call(result: tuple[Any, ...]) -> list[Any]:
    status, *values = result
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise PluginError(f"NVRTC failed with {status.name}.")
    return values

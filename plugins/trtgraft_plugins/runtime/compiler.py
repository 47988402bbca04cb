"""Compile CUDA C++ to machine code with NVRTC, which needs no GPU."""

import hashlib
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import nvrtc

from trtgraft_plugins.runtime import cache as disk
from trtgraft_plugins.runtime.errors import PluginError

# For each library: a header that identifies its folder, one that holds its version, and its wheel.
_LIBRARIES = {
    "cudart": ("cuda_fp16.h", "cuda_runtime_api.h", "nvidia-cuda-runtime"),
    "cccl": ("cub/block/block_scan.cuh", "cub/version.cuh", "nvidia-cuda-cccl"),
}


def compile_source(source: Path, defines: Mapping[str, object], architecture: int) -> bytes:
    """Compile for `architecture` (90 is compute capability 9.0), or read the cached result."""
    target = _target(architecture)
    macros = [(name, str(value)) for name, value in sorted(defines.items())]
    folders = [source.parent, Path(__file__).parent]
    headers = [header for folder in folders for header in sorted(folder.glob("*.cuh"))]
    headers += [_include_folder(name) / files[1] for name, files in _LIBRARIES.items()]
    try:
        texts = [file.read_bytes() for file in (source, *headers)]
    except OSError as problem:
        raise PluginError(f"Cannot read {problem.filename}: {problem.strerror}.") from None
    key = hashlib.sha256(repr((nvrtc.nvrtcVersion(), target, macros, texts)).encode()).hexdigest()
    if (image := disk.read(key)) is None:
        try:
            from cuda.core import Program, ProgramOptions
        except ImportError as problem:
            raise PluginError(f"Cannot compile {source.name}: {problem}") from None
        options = ProgramOptions(
            name=source.name,
            arch=target,
            std="c++17",
            device_as_default_execution_space=True,
            define_macro=macros or None,
            include_path=[str(path) for path in (*folders, *map(_include_folder, _LIBRARIES))],
        )
        try:
            program = Program(texts[0].decode(errors="replace"), "c++", options)
            image = bytes(program.compile("cubin" if target.startswith("sm_") else "ptx").code)
        except Exception as problem:  # cuda.core does not export its error class.
            raise PluginError(f"{source.name} does not compile: {problem}") from None
        disk.write(key, image)
    return image


def _target(architecture: int) -> str:
    """Name what to compile for. A GPU newer than NVRTC gets PTX, which its driver finishes."""
    try:
        _, supported = nvrtc.nvrtcGetSupportedArchs()
    except RuntimeError as problem:
        raise PluginError("Cannot load NVRTC. Run: pip install nvidia-cuda-nvrtc") from problem
    if architecture in supported:
        return f"sm_{architecture}"
    if older := [each for each in supported if each < architecture]:
        return f"compute_{max(older)}"
    raise PluginError(f"NVRTC cannot compile for compute capability {architecture / 10}.")


@cache
def _include_folder(library: str) -> Path:
    """Find a library's headers: in its wheel if that is installed, else in a CUDA toolkit."""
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

"""Compile, load and launch CUDA kernels."""

from pathlib import Path
from typing import Any

import numpy as np

from trtgraft_plugins.runtime.errors import PluginError

_C_TYPES = {
    "bool": "bool",
    "int8": "int8",
    "uint8": "uint8",
    "int32": "int",
    "int64": "int64",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
}

# Never unloaded: a captured CUDA graph may launch a kernel long after its plugin has gone.
_functions: dict[tuple[int, object], Any] = {}


class Kernel:
    """One `extern "C"` kernel in a .cu file.

    The keywords in `defines` become macros, and a NumPy dtype among them becomes its C++ type.
    """

    def __init__(self, source: Path, name: str, **defines: object) -> None:
        self.source, self.name, self._defines = source, name, defines
        self._key = (source, name, *defines.items())

    def compile(self, architecture: int) -> bytes:
        """Return machine code for a compute capability, where 90 is 9.0. This needs no GPU."""
        from trtgraft_plugins.runtime.compiler import compile_source

        defines = {
            name: _C_TYPES[value.name] if isinstance(value, np.dtype) else value
            for name, value in self._defines.items()
        }
        return compile_source(self.source, defines, architecture)

    def load(self) -> None:
        """Make the kernel ready in the current CUDA context."""
        from trtgraft_plugins.runtime import device

        key = (device.context_id(), self._key)
        if key not in _functions:
            _functions.setdefault(key, device.load(self.compile(device.architecture()), self.name))

    def launch(self, blocks: int, threads: int, stream: int, *arguments: Any) -> None:
        """Launch with ctypes values as arguments. Do nothing if there are no blocks."""
        from trtgraft_plugins.runtime import device

        function = _functions.get((device.context_id(), self._key))
        if function is None:
            raise PluginError(
                f"The kernel {self.name} is not loaded in this CUDA context. "
                "Call the plugin's `prepare`, with these input types, before `enqueue`."
            )
        if blocks:
            device.launch(function, blocks, threads, stream, arguments)

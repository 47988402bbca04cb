"""Convert ONNX models to TensorRT engines, and prove them against ONNX Runtime.

The names below are the whole public interface; the submodules may change in any release.
"""

import importlib
import os
from typing import TYPE_CHECKING

from trtgraft.core.errors import Error
from trtgraft.core.version import __version__

__all__ = ["Error", "Report", "RewriteResult", "__version__", "convert", "load", "rewrite", "tune"]

# ONNX Runtime reads this as it starts, and every process of ours imports this package first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from trtgraft.api import RewriteResult, convert, load, rewrite, tune
    from trtgraft.core.report import Report
else:

    def __getattr__(name: str) -> object:  # on first use, so that `--help` is quick
        if name not in __all__:
            raise AttributeError(f"module 'trtgraft' has no attribute {name!r}")
        return getattr(importlib.import_module("trtgraft.api"), name)

    def __dir__() -> list[str]:
        return __all__

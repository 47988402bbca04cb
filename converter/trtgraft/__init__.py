"""Convert ONNX models to TensorRT engines, and prove them against ONNX Runtime.

The names below are the whole public interface; the submodules may change in any release.
"""

from trtgraft.api import RewriteResult, convert, load, rewrite
from trtgraft.core.errors import Error
from trtgraft.core.report import Report
from trtgraft.core.version import __version__

__all__ = ["Error", "Report", "RewriteResult", "__version__", "convert", "load", "rewrite"]

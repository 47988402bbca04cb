"""TensorRT plugins with CUDA kernels. Importing this loads neither TensorRT nor CUDA."""

from trtgraft_plugins.cumulative import Cumulative
from trtgraft_plugins.fill import Fill
from trtgraft_plugins.leaky_relu import LeakyRelu
from trtgraft_plugins.runtime.errors import FieldError, PluginError
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.plugin import Plugin
from trtgraft_plugins.runtime.registration import parser_imports_plugins, register
from trtgraft_plugins.runtime.registry import add, find, known
from trtgraft_plugins.runtime.tensor import Tensor

__all__ = [
    "Cumulative",
    "FieldError",
    "Fill",
    "Kernel",
    "LeakyRelu",
    "Plugin",
    "PluginError",
    "Tensor",
    "add",
    "find",
    "known",
    "parser_imports_plugins",
    "register",
]

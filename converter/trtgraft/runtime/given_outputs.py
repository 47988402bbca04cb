"""Write a run's results into the tensors that the caller gave as `out`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.shapes import format_shape
from trtgraft.runtime.memory import Memory
from trtgraft.runtime.views import is_on_gpu


def fill(out: Mapping[str, Any], results: Mapping[str, Any], memory: Memory) -> None:
    """Copy on the engine's stream. Nothing is written unless every tensor suits its result."""
    targets = {}
    for name, tensor in out.items():
        if name not in results:
            raise InputError(f"The engine has no output {name!r}.", suggest(name, results))
        if not (is_on_gpu(tensor) or (isinstance(tensor, np.ndarray) and tensor.flags.writeable)):
            raise InputError(f"out[{name!r}] must be a GPU tensor or a writable NumPy array.")
        targets[name] = memory.borrow(name, tensor, "Output") if is_on_gpu(tensor) else tensor
        if (given := _form(targets[name])) != (needed := _form(results[name])):
            raise InputError(f"out[{name!r}] is {given}.", f"For these inputs it must be {needed}.")
    for name, target in targets.items():
        result = results[name]
        if not isinstance(target, np.ndarray):
            memory.copy(target.ptr, result)
        elif isinstance(result, np.ndarray):
            target[...] = result
        else:
            target[...] = memory.download(result.ptr, result.shape, result.dtype)


def _form(tensor: Any) -> str:
    return f"{tensor.dtype.name} {format_shape(tensor.shape)}"

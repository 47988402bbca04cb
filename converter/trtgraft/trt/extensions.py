"""Load what `--plugins` names: Python modules, and TensorRT plugin libraries."""

import difflib
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import trtgraft_plugins
from trtgraft.core.errors import InputError, with_users_line
from trtgraft.core.manifest import is_plugin_library
from trtgraft.trt.flavour import TensorRT, load_plugin_library

_TABLE = "TRTGRAFT_REWRITES"


def load_extensions(trt: TensorRT | None, sources: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Load each source, and return the rewrites that the modules define, by operator.

    With no TensorRT, plugin libraries are passed over.
    """
    rewrites: dict[str, Callable[..., Any]] = {}
    for source in sources:
        try:
            if not is_plugin_library(source):
                rewrites.update(_rewrites_in(_module(source, Path(source).resolve())))
            elif trt:
                _load_library(trt, source)
        except Exception as problem:  # the user's code
            raise InputError(
                f"--plugins cannot load {source}: {with_users_line(problem)}.",
                "Give an importable module, a .py file or a shared library.",
            ) from None
    return rewrites


def _rewrites_in(module: Any) -> Any:
    if not hasattr(module, _TABLE):
        for name in difflib.get_close_matches(_TABLE, map(str.upper, vars(module)), cutoff=0.9):
            raise ValueError(f"it has a name like {name}, and its table must be called {_TABLE}")
    return getattr(module, _TABLE, {})


@cache
def _load_library(trt: TensorRT, source: str) -> None:
    load_plugin_library(trt, Path(source).resolve())


@cache
def _module(source: str, path: Path) -> Any:
    if path.suffix != ".py":
        return importlib.import_module(source)
    if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
        return sys.modules[path.stem]
    # The module gets a unique name, so that a file called onnx.py does not hide the real one.
    name = f"trtgraft_extension_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.path.append(str(path.parent))  # for the modules beside it
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parser_imports_plugins(trt: TensorRT) -> bool:
    """Register our plugins, and say whether this TensorRT's ONNX parser can use them."""
    imports = trtgraft_plugins.parser_imports_plugins(trt.api, trt.logger)
    trt.take_errors()
    return imports

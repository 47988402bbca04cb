"""The plugins that this process knows, by op type."""

from typing import TypeVar

from trtgraft_plugins.runtime.errors import PluginError
from trtgraft_plugins.runtime.plugin import Plugin

Spec = TypeVar("Spec", bound=type[Plugin])

_specs: dict[str, type[Plugin]] = {}


def add(spec: Spec) -> Spec:
    """Class decorator that makes a plugin known. TensorRT learns of it at the next `register`."""
    holder = _specs.setdefault(spec.op_type, spec)
    if holder is not spec:
        raise PluginError(
            f"The op type {spec.op_type} is taken by {holder.__module__}.{holder.__qualname__}. "
            "Choose another."
        )
    return spec


def find(op_type: str) -> type[Plugin] | None:
    return _specs.get(op_type)


def known() -> list[type[Plugin]]:
    return list(_specs.values())

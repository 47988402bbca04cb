"""The settings of TensorRT's builder, and the parser of `--builder`, which gives them."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from trtgraft.core.errors import InputError, suggest


@dataclass(frozen=True)
class BuildOptions:
    """What is asked of the builder. None leaves TensorRT's own default. Sizes are in bytes."""

    workspace: int | None = None
    tactic_dram: int | None = None
    tactic_shared_memory: int | None = None
    optimization_level: int | None = None
    aux_streams: int | None = None
    sparsity: bool = False
    compute_capabilities: tuple[int, ...] = ()
    hardware_compatibility: str | None = None
    version_compatible: bool = False
    weight_streaming: bool = False
    timing_cache: str | None = None
    verbose: bool = False

    @property
    def given(self) -> dict[str, Any]:
        values = ((each, getattr(self, each.name)) for each in fields(self))
        return {each.name: value for each, value in values if value != each.default}

    @property
    def entries(self) -> list[str]:
        """Those that are given, as `--builder` takes them."""
        texts = {
            n: ",".join(map(str, v)) if isinstance(v, tuple) else v for n, v in self.given.items()
        }
        return [f"{name}={text}" + "B" * (name in _POOLS.values()) for name, text in texts.items()]

    @property
    def limits_memory(self) -> bool:
        return not self.given.keys().isdisjoint(_POOLS.values())

    def replayed(self, asked: "BuildOptions") -> "BuildOptions":
        """Add the options given now. A manifest is never trusted to name files to write."""
        return replace(replace(self, timing_cache=None, verbose=False), **asked.given)


DEFAULT_BUILD = BuildOptions()

# trtexec's flags, with our name for each. One that takes no value is a switch.
TRTEXEC_SWITCHES = {
    "versionCompatible": "version_compatible",
    "allowWeightStreaming": "weight_streaming",
    "verbose": "verbose",
}
TRTEXEC_FLAGS = {
    "memPoolSize": "memory_pools",
    "builderOptimizationLevel": "optimization_level",
    "maxAuxStreams": "aux_streams",
    "sparsity": "sparsity",
    "computeCapabilities": "compute_capabilities",
    "hardwareCompatibilityLevel": "hardware_compatibility",
    "timingCacheFile": "timing_cache",
}
_POOLS = {
    "workspace": "workspace",
    "tacticDRAM": "tactic_dram",
    "tacticSharedMem": "tactic_shared_memory",
}
_UNITS = {"b": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_SWITCH = {"true": True, "enable": True, "false": False, "disable": False}
_HARDWARE = {"none": None, "ampere+": "ampere+", "samecomputecapability": "sameComputeCapability"}


def parse_build_options(given: Any) -> BuildOptions:
    """Read `NAME=VALUE`, a list of such strings, or a mapping. trtexec's names will do."""
    listed = given if isinstance(given, list | tuple) else [given]
    pairs = [*given.items()] if isinstance(given, Mapping) else [*map(_pair, listed)]
    settings = {}
    for word, value in pairs:
        name = (TRTEXEC_FLAGS | TRTEXEC_SWITCHES | _POOLS).get(word, word)
        if name == "memory_pools":
            pools = (pool.partition(":") for pool in str(value).split(","))
            pairs += [(pool.strip(), size) for pool, _, size in pools]
        elif name not in _READERS:
            raise InputError(f"--builder has no option {word!r}.", suggest(str(word), _READERS))
        else:
            read, form = _READERS[name]
            try:
                settings[name] = read(value)
            except (KeyError, TypeError, ValueError):
                raise InputError(
                    f"--builder {word} cannot be {value!r}.", f"Give {form}."
                ) from None
    return BuildOptions(**settings)


def _pair(entry: Any) -> tuple[str, str]:
    name, has_value, value = str(entry).partition("=")
    return name.strip(), value.strip() if has_value else "true"


def _size(value: Any) -> int:
    """A bare number is in MiB, as it is for trtexec."""
    if not (
        parts := re.fullmatch(
            r"(\d{1,12}(?:\.\d+)?)\s*(?:([kmg])(?:i?b)?|(b))?", str(value).lower()
        )
    ):
        raise ValueError
    if (size := int(float(parts[1]) * _UNITS[parts[2] or parts[3] or "m"])) >= 2**63:
        raise ValueError
    return size


def _count(most: int, value: Any) -> int:
    if not 0 <= (number := int(str(value))) <= most:
        raise ValueError
    return number


def _capabilities(value: Any) -> tuple[int, ...]:
    listed = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(sorted({int(re.sub(r"(?i)^\s*sm_?|\.", "", str(each))) for each in listed}))


def _one_of(choices: Mapping[str, Any], value: Any) -> Any:
    return choices[str(value).lower()]


_A_SIZE = (_size, "a size, such as 512M or 2G")
_A_SWITCH = (partial(_one_of, _SWITCH), "true or false")
_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    **dict.fromkeys(_POOLS.values(), _A_SIZE),
    **dict.fromkeys(("sparsity", *TRTEXEC_SWITCHES.values()), _A_SWITCH),
    "optimization_level": (partial(_count, 5), "a level from 0 to 5"),
    "aux_streams": (partial(_count, 2**10), "a number of streams"),
    "compute_capabilities": (_capabilities, "numbers such as 86,89"),
    "hardware_compatibility": (partial(_one_of, _HARDWARE), "ampere+ or sameComputeCapability"),
    "timing_cache": (os.fspath, "a path"),
}

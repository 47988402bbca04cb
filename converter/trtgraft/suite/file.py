"""Read a suite file. Every mistake in it is found before any model is converted."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtgraft.core.errors import InputError, suggest
from trtgraft.core.options import DATA_OPTIONS, PATH_OPTIONS, Keywords, Options

_OWN_KEYS = ("path", "name", "output")
_KEYS = (*_OWN_KEYS, *Keywords.__annotations__)
_LIMITS = ("cosine", "snr", "top_k", "top_k_agreement")
_PLUGIN_FILE = re.compile(r".*\.(py|dll|so(\.\d+)*)")


@dataclass(frozen=True)
class Entry:
    """One [[model]] table of a suite, merged with the defaults."""

    name: str
    model: Path
    output: Path | None  # where to write its engine, if anywhere
    options: Options


def read_suite(path: Path, overrides: Mapping[str, Any]) -> list[Entry]:
    """Read the suite's entries. `overrides`, from the command line, win over the file."""
    defaults, models = _tables(_parse(path), path)
    _check_keys(defaults, f"{path}, [defaults]")
    entries, uses = [], Counter[str]()
    for number, own in enumerate(models, start=1):
        place = f"{path}, [[model]] {number}"
        _check_keys(own, place)
        table = _with_optional_dims(_merged(defaults, own), own)
        try:
            entries.append(_entry(table, path.parent, overrides, uses))
        except InputError as problem:
            raise InputError(f"{place}: {problem.cause}", problem.remedy) from None
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise InputError(f"{path} has {count} models named {name!r}.", "Rename all but one.")
    return entries


def _tables(document: dict[str, Any], path: Path) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the [defaults] table and the [[model]] tables."""
    for key in document.keys() - {"defaults", "model"}:
        advice = "Put it under [defaults] or [[model]]." if key in _KEYS else None
        raise InputError(
            f"{path} has an unknown key {key!r}.", advice or suggest(key, ("defaults", "model"))
        )
    defaults, models = document.get("defaults", {}), document.get("model", [])
    if not isinstance(defaults, dict):
        raise InputError(f"{path}: write [defaults] once, with single brackets.")
    if not isinstance(models, list) or not all(isinstance(table, dict) for table in models):
        raise InputError(f"{path}: start each model with [[model]], in double brackets.")
    if not models:
        raise InputError(f"{path} lists no model.", "Add a [[model]] table with a `path`.")
    return defaults, models


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as problem:
        raise InputError(f"Cannot read the suite {path}: {problem.strerror}.") from None
    except RecursionError:
        raise InputError(f"{path} nests its values too deeply.", "Flatten them.") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, as TOML must be.", "Save it as UTF-8."
        ) from None
    except tomllib.TOMLDecodeError as problem:
        slashes = " Write paths with /." * bool(re.search(r"Unescaped|hex value", str(problem)))
        lines = [
            text.split("\n")[int(n) - 1]
            for n in re.findall(r"line (\d+), column \d+\)$", str(problem))
        ]
        quoted = "".join(f"\n  {line[:200]}" for line in lines)
        raise InputError(f"{path} is not valid TOML: {problem}.{slashes}{quoted}") from None


def _check_keys(table: Mapping[str, Any], place: str) -> None:
    for key in table:
        if key in _LIMITS:
            raise InputError(
                f"{place}: {key!r} limits an output.",
                'Put it under [model.outputs.NAME], where the name "*" means every output.',
            )
        if key not in _KEYS:
            raise InputError(f"{place} has an unknown key {key!r}.", suggest(key, _KEYS))


def _merged(defaults: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Merge a model's table over the defaults, name by name. An empty table clears a default."""
    merged = {**defaults, **own}
    for key, value in own.items():
        if value and isinstance(value, dict) and isinstance(defaults.get(key), dict):
            merged[key] = _merged(defaults[key], value)
    return merged


def _with_optional_dims(merged: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Mark default dimensions as optional, since not every model has them."""
    dims, named = merged.get("dims"), own.get("dims", {})
    if not isinstance(dims, dict) or not isinstance(named, dict):
        return merged
    return merged | {"dims": {n if n in named else f"{n}?": span for n, span in dims.items()}}


def _entry(
    table: dict[str, Any], folder: Path, overrides: Mapping[str, Any], uses: Counter[str]
) -> Entry:
    """Make an entry of a merged table. `uses` counts each path's unnamed entries so far."""

    def located(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(located, value))
        if isinstance(value, str) and re.search(r"[\0-\x1f]", value):
            raise InputError(
                f"the path {value!r} holds a control character.", "Write paths with /."
            )
        return str(folder / value.replace("\\", "/")) if isinstance(value, str) else value

    for key in _OWN_KEYS:
        if (key == "path" or key in table) and not (isinstance(table.get(key), str) and table[key]):
            raise InputError(f'it needs its {key} as text: {key} = "...".')
    model, name, output = (table.pop(key, None) for key in _OWN_KEYS)
    for key in table.keys() & {*PATH_OPTIONS, *DATA_OPTIONS}:
        table[key] = located(table[key])
    if isinstance(plugins := table.get("plugins"), str | list):
        listed = [plugins] if isinstance(plugins, str) else plugins
        table["plugins"] = [located(p) if _PLUGIN_FILE.fullmatch(str(p)) else p for p in listed]
    if isinstance(builder := table.get("builder"), dict) and "timing_cache" in builder:
        table["builder"] = builder | {"timing_cache": located(builder["timing_cache"])}
    if table.get("validate") is False:
        raise InputError("`validate = false` would check nothing.", 'Use `require = "build"`.')
    if name is None:
        uses[model] += 1
        name = model if uses[model] == 1 else f"{model} #{uses[model]}"
    options = Options.parse({"require": "engine", **table, **overrides})
    return Entry(name, Path(located(model)), output and Path(located(output)), options)

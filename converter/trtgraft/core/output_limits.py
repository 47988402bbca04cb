"""Accuracy limits that a user sets on an output, in place of the default tolerance."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from trtgraft.core.errors import InputError, suggest

_RANGES = {
    "atol": (0, math.inf, "a finite number, 0 or more"),
    "rtol": (0, math.inf, "a finite number, 0 or more"),
    "cosine": (math.ulp(0), 1, "above 0 and at most 1"),
    "snr": (math.ulp(0), math.inf, "a number of decibels above 0"),
    "top_k": (1, 2**31, "a whole number, 1 or more"),
    "top_k_agreement": (math.ulp(0), 1, "a share above 0 and at most 1"),
}


@dataclass(frozen=True)
class Limits:
    """The accuracy limits of one output. All that are given must hold."""

    atol: float | None = None
    rtol: float | None = None
    cosine: float | None = None  # the least cosine similarity
    snr: float | None = None  # the least signal-to-noise ratio, in dB
    top_k: int | None = None  # along the last axis
    top_k_agreement: float | None = None  # the least share of the top k; all of it if left out

    @property
    def bound_the_error(self) -> bool:
        return self.atol is not None or self.rtol is not None

    @property
    def are_given(self) -> bool:
        return self != Limits()

    def over(self, general: "Limits") -> "Limits":
        """Fill the gaps in these limits from `general`. atol and rtol count as one limit."""
        own = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) is not None}
        pair = {"atol": self.atol, "rtol": self.rtol} if self.bound_the_error else {}
        return Limits(**{**vars(general), **own, **pair})


@dataclass(frozen=True)
class Tolerances:
    """The user's limits for a model: `general`, and those by output, with "*" for the rest."""

    general: Limits = field(default_factory=Limits)
    outputs: Mapping[str, Limits] = field(default_factory=dict)

    def limits_for(self, output: str) -> Limits:
        general = self.outputs.get("*", Limits()).over(self.general)
        return self.outputs.get(output, Limits()).over(general)


def is_finite_number(value: Any) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and abs(value) <= sys.float_info.max  # math.isfinite fails on a huge int


def parse_limits(given: Any) -> dict[str, Limits]:
    """Read {output: {limit: value}} or entries `[OUTPUT:]LIMIT=VALUE`. `*` means any output."""
    if isinstance(given, str | list | tuple):
        given = _tables([given] if isinstance(given, str) else given)
    if not isinstance(given, Mapping):
        raise InputError(f"outputs must hold a table of limits for each output, not {given!r}.")
    return {str(output): _limits(str(output), table) for output, table in given.items()}


def _tables(entries: Sequence[Any]) -> dict[str, dict[str, float]]:
    tables: dict[str, dict[str, float]] = {}
    for entry in entries:
        left, _, number = str(entry).rpartition("=")
        output, _, limit = left.rpartition(":")
        try:
            tables.setdefault(output or "*", {})[limit.strip().replace("-", "_")] = float(number)
        except ValueError:
            raise InputError(
                f"Cannot read the limit {entry!r}.", "Write [OUTPUT:]LIMIT=NUMBER, like y:snr=40."
            ) from None
    return tables


def _limits(output: str, table: Any) -> Limits:
    if not isinstance(table, Mapping):
        raise InputError(
            f"The limits of output {output!r} must be a table, such as {{rtol = 1e-3}}, "
            f"not {table!r}."
        )
    for key, value in table.items():
        if key not in _RANGES:
            quoting = " Put a name that holds dots in quotes." * isinstance(value, Mapping)
            raise InputError(
                f"Output {output!r} has no limit {key!r}.", f"{suggest(str(key), _RANGES)}{quoting}"
            )
        low, high, wanted = _RANGES[key]
        sound = is_finite_number(value) and low <= value <= high
        if not sound or (key == "top_k" and value % 1):
            raise InputError(f"{key} of output {output!r} must be {wanted}, not {value!r}.")
    if "top_k_agreement" in table and "top_k" not in table:
        raise InputError(f"Output {output!r} has top_k_agreement but no top_k.", "Give both.")
    values: dict[str, Any] = {k: int(v) if k == "top_k" else float(v) for k, v in table.items()}
    return Limits(**values)

"""Shapes, ranges of shapes, and the parsers of the flags that give them."""

import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtgraft.core.errors import InputError

Shape = tuple[int, ...]
CORNERS = ("min", "opt", "max")
MOST_ELEMENTS = 2**33  # in one input

_NUMBER = r"-?[0-9]{1,18}"
_CROSSED = rf"{_NUMBER}(?:\s*[xX\u00d7]\s*{_NUMBER})*"
_LISTED = rf"[\[(]\s*(?:{_NUMBER}(?:\s*,\s*{_NUMBER})*\s*,?\s*)?[\])]"
_SHAPE = rf"{_CROSSED}|{_LISTED}|scalar"
# A name may hold colons and commas, so an entry ends only where a whole shape does.
_ENTRY = re.compile(rf"\s*('[^']+'|\"[^\"]+\"|.+?)\s*:\s*({_SHAPE})(?:\s*,|\s+|$)")
_DIM = re.compile(r"\s*(.+?)\s*=\s*([^=,\s]*)\s*(?:,|\s|$)")


@dataclass(frozen=True)
class ShapeRange:
    """The min, opt and max shapes of one input, or its values if `of_values` (a shape tensor)."""

    min: Shape
    opt: Shape
    max: Shape
    of_values: bool = False

    def __post_init__(self) -> None:
        if not self.of_values and math.prod(self.max) > MOST_ELEMENTS:
            raise InputError(
                f"The shape {format_shape(self.max)} has more than {MOST_ELEMENTS:,} elements, "
                "which is the limit for an input.",
                "Lower the maximum.",
            )

    def at(self, corner: str) -> Shape:
        return {"min": self.min, "opt": self.opt, "max": self.max}[corner]

    def holds(self, shape: Sequence[int]) -> bool:
        return len(shape) == len(self.min) and all(
            low <= size <= high for low, size, high in zip(self.min, shape, self.max, strict=True)
        )

    def __str__(self) -> str:
        if self.min == self.max:
            return format_shape(self.min)
        return " : ".join(format_shape(self.at(corner)) for corner in CORNERS)


Profile = dict[str, ShapeRange]


def format_shape(shape: Iterable[int | str | None]) -> str:
    """Write `1x3x8` or, since an x cannot be told from the letters of a name, `[batch, 3, 8]`."""
    sizes = list(shape)
    words = ["?" if size is None else str(size) for size in sizes]
    has_names = any(isinstance(size, str) for size in sizes)
    return f"[{', '.join(words)}]" if has_names else "x".join(words) or "scalar"


def parse_shapes(given: Any, flag: str) -> dict[str, Shape]:
    """Read `x:1x3x8,y:[1,4]`, a list of such strings, or a mapping from name to shape."""
    if isinstance(given, Mapping):
        return {str(name): _shape(shape, flag) for name, shape in given.items()}
    entries = _entries(given, _ENTRY, flag, "NAME:1x3x8 or NAME:[1,3,8]")
    return {name: _shape(text, flag) for name, text in entries.items()}


def parse_dims(given: Any, flag: str = "--dim") -> dict[str, Shape]:
    """Read `seq=1:128:512`, a list of such strings, or a mapping, into (min, opt, max)."""
    if not isinstance(given, Mapping):
        given = _entries(given, _DIM, flag, "NAME=MIN:OPT:MAX or NAME=SIZE")
    return {str(name): _span(f"{flag} {name}", span) for name, span in given.items()}


def parse_profiles(given: Any) -> tuple[dict[str, Shape], ...]:
    """Read one profile or a list of them, each in a form that `parse_dims` takes."""
    listed = given if isinstance(given, list | tuple) else [given]
    profiles = tuple(parse_dims(each, "--profile") for each in listed)
    if not all(profiles):
        raise InputError("A --profile names no dimension.", "Write batch=1:4:8,seq=128.")
    return profiles


def _entries(given: Any, entry: re.Pattern[str], flag: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in given if isinstance(given, list | tuple) else [] if given is None else [given]:
        text, position = str(item).strip(), 0
        while position < len(text):
            match = entry.match(text, position)
            if match is None:
                raise InputError(f"{flag}: cannot read {text[position:]!r}.", f"Write {form}.")
            name, value = match.groups()
            if len(name) > 2 and name[0] == name[-1] and name[0] in "'\"":
                name = name[1:-1]
            if found.setdefault(name, value) != value:
                raise InputError(f"{flag} gives {name!r} twice.", "Keep one.")
            position = match.end()
    return found


def _shape(given: Any, flag: str) -> Shape:
    if isinstance(given, str):
        if re.fullmatch(_SHAPE, given.strip()):
            return tuple(int(number) for number in re.findall(_NUMBER, given))
    elif (numbers := _integers(given)) is not None:
        return numbers
    raise InputError(f"{flag}: {given!r} is not a shape.", "Write 1x3x8 or [1,3,8].")


def _span(place: str, given: Any) -> Shape:
    sizes = None if isinstance(given, str) else _integers(given)
    if isinstance(given, str) and re.fullmatch(rf"{_NUMBER}(:{_NUMBER})*", given.strip()):
        sizes = tuple(int(number) for number in given.split(":"))
    if sizes is None or len(sizes) not in (1, 3):
        raise InputError(f"{place}: cannot read {given!r}.", "Write MIN:OPT:MAX or one size.")
    low, usual, high = sizes * (3 // len(sizes))
    if not 0 <= low <= usual <= high:
        raise InputError(f"{place}={low}:{usual}:{high} must keep 0 <= MIN <= OPT <= MAX.")
    return low, usual, high


def _integers(given: Any) -> Shape | None:
    try:
        return tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        return None

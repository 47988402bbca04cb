"""What the names of dimensions say: which sizes are equal, and which follow from others."""

import ast
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import Shape

# Exporters give these names to dimensions that have nothing to do with each other.
PLACEHOLDER = re.compile(r"[\W\d_]*|none|null|dynamic|unknown|unk[_\d]*", re.IGNORECASE)

# Exporters' names for the length of a decoder's mask. The first is written even for several tokens.
_PAST_AND_NEW = re.compile(r"past_(\w+) \+ 1|(?:total|attention_mask)_(\w+)")
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST_FORMULA = 200


def misleading_names(
    inputs: Sequence[TensorSpec], given: Iterable[Mapping[str, Sequence[Any]]]
) -> set[str]:
    """Return the names whose axes differ in one of `given`, which hold a size or range by axis."""
    names = set()
    for one in given:
        seen = defaultdict(set)
        for spec in inputs:
            for dim, size in zip(spec.shape or (), one.get(spec.name, ()), strict=False):
                seen[dim].add(size)
        names |= {dim for dim, sizes in seen.items() if isinstance(dim, str) and len(sizes) > 1}
    return names


def formula_of(name: str, names: Iterable[str]) -> str | None:
    """Return the arithmetic on other dimensions that this name stands for, if it does."""
    others = set(names) - {name}
    if match := _PAST_AND_NEW.fullmatch(name):
        new = match[1] or match[2]
        if {new, f"past_{new}"} <= others:
            return f"past_{new} + {new}"
    is_formula = bool(others & {*re.findall(r"\w+", name)})
    return name if is_formula and value_of(name, dict.fromkeys(others, 1)) is not None else None


def value_of(formula: str, sizes: Mapping[str, int]) -> int | None:
    """Work out sums, differences, products and whole quotients. Nothing is executed."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        return sizes[node.id if isinstance(node, ast.Name) else ""]

    if len(formula) <= _LONGEST_FORMULA and re.fullmatch(r"[\w +*/()-]+", formula):
        with suppress(SyntaxError, KeyError, ZeroDivisionError):
            return value(ast.parse(formula.strip(), mode="eval").body)
    return None


def span_of(formula: str, named: Mapping[str, Shape]) -> Shape | None:
    """Return a formula's min, opt and max, if its terms have ranges and it grows with them."""
    corners = [value_of(formula, {n: span[i] for n, span in named.items()}) for i in range(3)]
    sizes = [size for size in corners if size is not None and size >= 0]
    return tuple(sizes) if len(sizes) == 3 and sizes == sorted(sizes) else None

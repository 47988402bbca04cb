"""Sizes as sums of unknowns, so that `(5 - n) + n` is known to be 5, and `n + 1` has a limit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import reduce
from operator import or_

import numpy as np

from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.surgery import Node

_USUAL_SIZE = 4096


class NotPaddableError(Exception):
    """Raised for a loop that cannot run on padded tensors. The message says what stops it."""


class Source(Flag):
    """What a value is computed from. One that has none of these is computed before the loop."""

    OUTSIDE = 0
    BODY = auto()  # a tensor of the body, or only its shape
    ITERATION = auto()  # something that changes from one iteration to the next
    PROVISIONAL = auto()  # a capacity that is not settled yet


@dataclass(frozen=True, eq=False)
class Unknown:
    """An int64 vector of one element, with what is known of its range."""

    value: Value
    source: Source
    least: int | None = None
    most: "Size | None" = None  # for one that varies; it is the same for all iterations


@dataclass(frozen=True)
class Size:
    """A whole number, as a constant plus multiples of unknowns."""

    constant: int = 0
    terms: Mapping[Unknown, int] = field(default_factory=dict)

    def __add__(self, other: "Size | int") -> "Size":
        other = Size(other) if isinstance(other, int) else other
        sums = {
            u: self.terms.get(u, 0) + other.terms.get(u, 0) for u in (*self.terms, *other.terms)
        }
        return Size(self.constant + other.constant, {u: n for u, n in sums.items() if n})

    def __mul__(self, factor: int) -> "Size":
        return Size(
            self.constant * factor, {u: n * factor for u, n in self.terms.items() if factor}
        )

    def __sub__(self, other: "Size | int") -> "Size":
        return self + other * -1

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def source(self) -> Source:
        return reduce(or_, (unknown.source for unknown in self.terms), Source.OUTSIDE)

    @property
    def varies(self) -> bool:
        return Source.ITERATION in self.source

    @property
    def least(self) -> int | None:
        total = self.constant
        for unknown, count in self.terms.items():
            end = unknown.least if count > 0 else unknown.most.number if unknown.most else None
            if end is None:
                return None
            total += end * count
        return total

    @property
    def most(self) -> "Size | None":
        """A limit that is the same for all iterations. A padded axis has this capacity."""
        total = Size(self.constant)
        for unknown, count in self.terms.items():
            end: Size | None = Size(0, {unknown: 1})
            if Source.ITERATION in unknown.source:
                least = None if unknown.least is None else Size(unknown.least)
                end = unknown.most if count > 0 else least
            if end is None:
                return None
            total += end * count
        return total

    def is_at_least(self, other: "Size | int") -> bool:
        """Tell whether that holds in every iteration, as far as can be shown."""
        least = (self - other).least
        return least is not None and least >= 0


ZERO, ONE = Size(0), Size(1)


class Sizes:
    """Arithmetic on sizes. It emits those that need nothing of the body before the loop."""

    def __init__(self, b: Builder, outer: list[Node], outside: "Sizes | None" = None) -> None:
        self.b, self._outer = b, outer
        self._values: dict[Size, Value] = {}
        self._results: dict[object, Size] = dict(outside._results) if outside else {}

    @contextmanager
    def placed(self, source: Source) -> Iterator[None]:
        """Emit nodes before the loop, unless they read its body."""
        nodes = self.b.nodes
        self.b.nodes = nodes if source & (Source.BODY | Source.ITERATION) else self._outer
        try:
            yield
        finally:
            self.b.nodes = nodes

    def unknown(
        self, value: Value, source: Source, least: int | None = None, most: Size | None = None
    ) -> Size:
        if value.fact.value is not None and Source.PROVISIONAL not in source:
            return Size(int(value.fact.value.item()))
        return Size(0, {Unknown(value, source, least, most): 1})

    def value(self, size: Size) -> Value:
        if size not in self._values:
            with self.placed(size.source):
                parts = [u.value if n == 1 else u.value * n for u, n in size.terms.items()]
                if size.constant or not parts:
                    parts.append(self.b.constant([size.constant], np.int64))
                self._values[size] = reduce(self.b.Add, parts)
        return self._values[size]

    def derived(
        self,
        formula: Callable[..., Value],
        *operands: Size,
        least: int | None = None,
        most: Size | None = None,
    ) -> Size:
        """Return a new unknown for a formula of some sizes, the same one each time."""
        key = (formula, operands, most)
        if key not in self._results:
            source = reduce(or_, (size.source for size in operands))
            values = list(map(self.value, operands))
            with self.placed(source):
                self._results[key] = self.unknown(formula(*values), source, least, most)
        return self._results[key]

    def limited(self, size: Size, *limits: Size | None) -> Size:
        """Return a size that is not negative, with the tightest of these limits that it obeys."""
        most = _tightest([size.most, *limits])
        if not size.varies or (most == size.most and size.is_at_least(0)):
            return size
        return self.derived(_same, size, least=max(size.least or 0, 0), most=most)

    def minimum(self, p: Size, q: Size) -> Size:
        if p.is_at_least(q) or q.is_at_least(p):
            return q if p.is_at_least(q) else p
        least = None if p.least is None or q.least is None else min(p.least, q.least)
        return self.derived(_minimum, p, q, least=least, most=_tightest([p.most, q.most]))

    def maximum(self, p: Size, q: Size) -> Size:
        if p.is_at_least(q) or q.is_at_least(p):
            return p if p.is_at_least(q) else q
        least = max((size.least for size in (p, q) if size.least is not None), default=None)
        return self.derived(_maximum, p, q, least=least, most=self._wider(p, q))

    def _wider(self, p: Size, q: Size) -> Size | None:
        return (
            self.maximum(p.most, q.most) if p.most and q.most and (p.varies or q.varies) else None
        )

    def broadcast(self, p: Size, q: Size) -> Size:
        if p == q or q == ONE or (p.number is not None and p != ONE):
            return p
        if q.number is not None or p == ONE:
            return q
        return self.derived(
            _broadcast, p, q, least=min(p.least or 0, 1, q.least or 0), most=self._wider(p, q)
        )

    def either(self, holds: Value, p: Size, q: Size) -> Size:
        """Return p in an iteration in which the condition holds, and else q."""
        if p == q:
            return p
        most = self.maximum(p.most, q.most) if p.most and q.most else None
        value = self.b.Where(holds, self.value(p), self.value(q))
        return self.unknown(value, Source.ITERATION, 0, most)

    def product(self, *factors: Size) -> Size:
        numbers = [size.constant for size in factors if not size.terms]
        others = sorted((size for size in factors if size.terms), key=hash)
        return reduce(self._times, others, ONE) * int(np.prod(numbers, dtype=object))

    def _times(self, p: Size, q: Size) -> Size:
        if p == ONE:
            return q
        is_positive = p.is_at_least(0) and q.is_at_least(0)
        has_limit = is_positive and (p.varies or q.varies)
        most = self.product(p.most, q.most) if has_limit and p.most and q.most else None
        return self.derived(_product, p, q, least=0 if is_positive else None, most=most)

    def quotient(self, p: Size, q: Size) -> Size:
        """Divide as ONNX does, by a divisor that counts as 1 where it is 0."""
        if q.number and not any(n % q.number for n in (p.constant, *p.terms.values())):
            return Size(p.constant // q.number, {u: n // q.number for u, n in p.terms.items()})
        if not (p.is_at_least(0) and q.is_at_least(0)):
            return self.derived(_quotient, p, q)
        most = self.quotient(p.most, q) if p.varies and p.most and not q.varies else p.most
        return self.derived(_quotient, p, q, least=0, most=most)

    def from_start(self, index: Size, length: Size) -> Size:
        """Resolve a negative index, which counts from the end."""
        if index.is_at_least(0) or index.number is not None:
            return index if index.is_at_least(0) else index + length
        return self.derived(_from_start, index, length)


def _tightest(limits: Sequence[Size | None]) -> Size | None:
    """Prefer a small constant, then a limit that follows the shapes, then a large constant."""
    known = [limit for limit in limits if limit is not None]
    return min(known, key=lambda s: _USUAL_SIZE if s.terms else s.constant, default=None)


def _same(x: Value) -> Value:
    return x


def _minimum(p: Value, q: Value) -> Value:
    return p.builder.Min(p, q)


def _maximum(p: Value, q: Value) -> Value:
    return p.builder.Max(p, q)


def _broadcast(p: Value, q: Value) -> Value:
    return p.builder.Where(p.builder.Equal(p, 1), q, p)


def _product(p: Value, q: Value) -> Value:
    return p * q


def _quotient(p: Value, q: Value) -> Value:
    return p / p.builder.Where(p.builder.Equal(q, 0), 1, q)


def _from_start(index: Value, length: Value) -> Value:
    return index.builder.Where(index < 0, index + length, index)

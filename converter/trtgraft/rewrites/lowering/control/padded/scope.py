"""The tensors of a loop's body as it is copied: their new values, and what is known of them."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

import numpy as np

from trtgraft.graph.analysis.facts import Dim, Entry, Fact
from trtgraft.graph.analysis.value_ranges import Span, ValueRanges
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import element
from trtgraft.graph.surgery import Node, Tensor, operand
from trtgraft.rewrites.lowering.control.padded.sizes import NotPaddableError, Size, Sizes, Source
from trtgraft.rewrites.lowering.control.padded.tensors import Padded

_MOST_ENTRIES = 16
_LARGEST_IMPLIED = 2**13  # A wider range says too little to plan memory by.


class Scope:
    """Maps each of the old body's tensors to a plain value or a `Padded` one.

    With `ranges`, a size that is computed from data is limited by what the graph implies of it.
    """

    def __init__(
        self,
        b: Builder,
        outer: list[Node],
        outside: "Scope | None" = None,
        ranges: ValueRanges | None = None,
    ) -> None:
        self.b = b
        self._ranges: ValueRanges | None = outside._ranges if outside else ranges
        self.algebra: Sizes = Sizes(b, outer, outside.algebra if outside else None)
        self.values: dict[str, Value] = {}
        self.padded: dict[str, Padded] = {}
        self._sources: dict[str, Source] = {}
        self._entries: dict[str, list[Size]] = dict(outside._entries) if outside else {}
        self._dims: dict[Dim, Size] = dict(outside._dims) if outside else {}

    def source(self, *tensors: Tensor) -> Source:
        sources = (self._sources.get(tensor.name, Source.OUTSIDE) for tensor in tensors)
        return reduce(or_, sources, Source.OUTSIDE)

    def value(self, tensor: Tensor) -> Value:
        if tensor.name in self.padded:
            raise NotPaddableError("it cannot take an operand whose size changes")
        return self.values.get(tensor.name) or self.b.value(tensor)

    def optional(self, node: Node, index: int) -> Value | None:
        return None if (tensor := operand(node, index)) is None else self.value(tensor)

    def numbers(self, node: Node, index: int, attribute: str) -> list[int] | None:
        """Return a constant list, such as the axes, which is an input or an older attribute."""
        if (given := self.optional(node, index)) is None:
            return list(node.attrs[attribute]) if attribute in node.attrs else None
        if given.fact.value is None:
            raise NotPaddableError(f"its {attribute} are computed at run time")
        return [int(number) for number in given.fact.value.flat]

    def tensor(self, tensor: Tensor) -> Padded:
        """View any tensor as a padded one."""
        if tensor.name in self.padded:
            return self.padded[tensor.name]
        x = self.value(tensor)
        return Padded.stored(self.algebra, self.sizes_of(x, self.source(tensor)), x)

    def sizes_of(self, x: Value, source: Source) -> list[Size]:
        """Return a plain tensor's sizes, which are the same for all iterations."""
        if x.fact.shape is None or x.dtype is None:
            raise NotPaddableError("the rank of one of its operands is unknown")
        source = Source.BODY if source else source
        sizes = []
        for axis, dim in enumerate(x.fact.named(x.tensor.name).dims):
            if not isinstance(dim, int) and dim not in self._dims:
                with self.algebra.placed(source):
                    self._dims[dim] = self.algebra.unknown(self.b.size(x, axis), source, least=0)
            sizes.append(Size(dim) if isinstance(dim, int) else self._dims[dim])
        return sizes

    def knows_sizes(self, x: Value) -> bool:
        return all(isinstance(dim, int) or dim in self._dims for dim in x.fact.dims)

    def learn_sizes(self, x: Value, sizes: Sequence[Size]) -> None:
        self._dims = dict(zip(x.fact.dims, sizes, strict=False)) | self._dims
        self.b.surgery.learn(x.tensor.name, Fact(x.dtype, tuple(size.number for size in sizes)))

    def holds_entries(self, tensor: Tensor) -> bool:
        """Tell whether the tensor is a few integers, which may be sizes."""
        if tensor.name in self.padded:
            return False
        fact = self.value(tensor).fact
        is_short = fact.static_shape is not None and math.prod(fact.static_shape) <= _MOST_ENTRIES
        return is_short and fact.dtype in (np.int32, np.int64)

    def entries(self, tensor: Tensor) -> list[Size]:
        if tensor.name not in self._entries:
            if not self.holds_entries(tensor):
                raise NotPaddableError("its sizes are not a short vector of integers")
            x, source = self.value(tensor), self.source(tensor)
            known = x.fact.entries or (None,) * math.prod(x.fact.static_shape or ())
            ranges = self._ranges if Source.ITERATION in source else None
            span = ranges.of(tensor) if ranges else Span()
            with self.algebra.placed(source):
                line = self.b.reshape(x, [len(known)]).to(np.int64)
                self._entries[tensor.name] = [
                    self._entry(entry, element(self.b, line, index), source, span)
                    for index, entry in enumerate(known)
                ]
        return self._entries[tensor.name]

    def _entry(self, known: Entry, value: Value, source: Source, span: Span) -> Size:
        if isinstance(known, int):
            return Size(known)
        if not isinstance(known, str) and span.magnitude <= _LARGEST_IMPLIED:
            return self.algebra.unknown(value, source, int(span.low), Size(int(span.high)))
        if not isinstance(known, str):
            return self.algebra.unknown(value, source)
        # An entry with a symbol is the size of some tensor's axis.
        return self._dims.setdefault(known, self.algebra.unknown(value, source, least=0))

    def define(self, tensor: Tensor, x: Value, source: Source) -> None:
        self.values[tensor.name], self._sources[tensor.name] = x, source

    def define_entries(
        self, tensor: Tensor, entries: Sequence[Size], shape: Iterable[int], dtype: object
    ) -> None:
        source = reduce(or_, (size.source for size in entries), Source.OUTSIDE)
        values = list(map(self.algebra.value, entries))
        with self.algebra.placed(source):
            line = self.b.vector(values) if values else self.b.constant([], np.int64)
            self.define(tensor, self.b.reshape(line, shape).to(dtype), source)
        self._entries[tensor.name] = list(entries)

    def define_padded(self, tensor: Tensor, x: Padded) -> None:
        """Store the tensor if its sizes have limits. It is a plain one if they do not vary."""
        if not x.varies:
            self.define(tensor, whole := x.whole(), Source.ITERATION)
            self.learn_sizes(whole, x.sizes)
            return
        has_capacity = all(size.most for size in x.sizes)
        stored = Padded.stored(self.algebra, x.sizes, x.whole()) if has_capacity else x
        self.padded[tensor.name], self._sources[tensor.name] = stored, Source.ITERATION

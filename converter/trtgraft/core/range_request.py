"""The refusal for inputs that have no range, and the flags that it offers."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from trtgraft.core.dimension_names import PLACEHOLDER, formula_of, span_of
from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.shapes import CORNERS, Shape, format_shape

Guess = Callable[[TensorSpec, int], Shape]  # Gives the min, opt and max of an input's axis.


class MissingRangeError(InputError):
    """A dynamic input has neither a range nor data. `request` does not cross between processes."""

    request: "RangeRequest"

    def __reduce__(self) -> tuple[type[InputError], tuple[str, str]]:
        return InputError, (self.cause, self.remedy)


@dataclass(frozen=True)
class Offer:
    """Ranges for what is missing: by the name of a dimension, and by input."""

    dims: dict[str, Shape]
    whole: dict[str, list[Shape]]

    def shapes(self, corner: str) -> dict[str, Shape]:
        index = CORNERS.index(corner)
        return {name: tuple(span[index] for span in spans) for name, spans in self.whole.items()}

    def added_to(self, options: Options) -> Options:
        return replace(
            options,
            dims=options.dims | self.dims,
            min_shapes=options.min_shapes | self.shapes("min"),
            opt_shapes=options.opt_shapes | self.shapes("opt"),
            max_shapes=options.max_shapes | self.shapes("max"),
        )

    @property
    def flags(self) -> list[str]:
        words = []
        for name, span in self.dims.items():
            words += [
                "--dim",
                f"{name}={':'.join(map(str, span if span[0] < span[2] else span[:1]))}",
            ]
        for corner in CORNERS if self.whole else ():
            shapes = (
                f"{name}:{format_shape(shape)}" for name, shape in self.shapes(corner).items()
            )
            words += [f"--{corner}-shapes", ",".join(shapes)]
        return words


@dataclass(frozen=True)
class RangeRequest:
    """The inputs that lack a range, and the ranges that named dimensions already have."""

    missing: Sequence[TensorSpec]
    named: Mapping[str, Shape]
    names: Collection[str]  # Of all the model's dimensions.
    by_value: Collection[str]

    def offer(self, guess: Guess = lambda spec, axis: (1, 8, 64), rank: int = 1) -> Offer:
        """Guess every range that cannot be derived. `rank` serves where none is declared."""
        known, whole, dims = dict(self.named), {}, dict[str, Shape]()
        layouts = {spec: self._layout(spec, rank) for spec in self.missing}
        for spec, layout in layouts.items():
            for axis, dim in enumerate(layout):
                if isinstance(dim, str) and dim not in known and not formula_of(dim, self.names):
                    known[dim] = guess(spec, axis)
        for spec, layout in layouts.items():
            spans = [self._span(dim, known) or guess(spec, a) for a, dim in enumerate(layout)]
            if None in layout:
                whole[spec.name] = spans
                continue
            for dim, span in zip(layout, spans, strict=True):
                if isinstance(dim, str) and dim not in self.named:
                    is_derived = dim not in known and self._span(dim, known)
                    dims |= {} if is_derived else {dim: span}
        return Offer(dims, whole)

    def _layout(self, spec: TensorSpec, rank: int) -> tuple[int | str | None, ...]:
        """Return the dimensions, without the names that probably do not mean one size."""
        if spec.name in self.by_value:
            return (None,) * spec.value_count
        shape = (None,) * rank if spec.shape is None else spec.shape
        return tuple(None if self._misleads(dim, shape) else dim for dim in shape)

    def _misleads(self, dim: int | str | None, shape: tuple[int | str | None, ...]) -> bool:
        if not isinstance(dim, str) or dim in self.named:
            return False
        is_batch_too = dim == shape[0] and dim in shape[1:]
        return dim not in self.names or is_batch_too or bool(PLACEHOLDER.fullmatch(dim))

    def _span(self, dim: int | str | None, known: Mapping[str, Shape]) -> Shape | None:
        if not isinstance(dim, str):
            return None if dim is None else (dim,) * 3
        return known.get(dim) or span_of(formula_of(dim, self.names) or "", known)

    def refusal(self, command: str, offer: Offer) -> MissingRangeError:
        kinds = dict.fromkeys(self.by_value, "its values are a shape")
        listed = [f"{s.name!r} ({kinds.get(s.name, s.type_text)})" for s in self.missing]
        more = f" and {len(listed) - 4} more" * (len(listed) > 4)
        error = MissingRangeError(
            f"No range is given for {', '.join(listed[:4])}{more}.",
            "Pass sample data with --inputs, or edit the sizes (min, opt, max) in:\n"
            f"  {command} {shlex.join(offer.flags)}",
        )
        error.request = self
        return error

"""Choose the bounds that the user did not give.

A bound is what the graph and the profile imply, if the tensors that it sizes are of a reasonable
size. Any other is a guess, which the report calls one. The overflow flag guards both kinds.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtgraft.core.errors import InputError
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.analysis.inner_shapes import HEADROOM
from trtgraft.graph.analysis.value_ranges import ValueRanges
from trtgraft.graph.parts.ancestors import computing
from trtgraft.graph.surgery import Tensor, producer
from trtgraft.rewrites.context import Context
from trtgraft.rewrites.examples import examples_of
from trtgraft.rewrites.lowering.sizes.origins import find_sizes

_LARGEST_BOUND = 2**31 - 2
_UNSEEN_BOUND = 1024  # for `inspect`, which builds nothing
_ROOMY_BOUND = 3840  # the width of a 4K image, and the most that the TopK layer takes
# The most elements that a tensor may come to hold for the sake of a bound of each kind.
_IMPLIED_BUDGET, _GUESSED_BUDGET = 2**26, 2**24


@dataclass
class Size:
    """An integer tensor that is computed from data and sets a shape."""

    tensor: Tensor
    label: str  # its name for the user
    limited: bool  # a Min in the graph keeps it small, as TensorRT can see
    bound: int | None = None


def choose_bounds(context: Context, sizes: Sequence[Size]) -> None:
    """Give a bound to each size that needs one and has none."""
    open_sizes = {s.tensor.name: s for s in sizes if not s.limited and s.bound is None}
    if not open_sizes:
        return
    planner = _Planner(context, sizes)
    implied = {name: planner.implied[name] for name in open_sizes}
    bounds = implied
    if max(implied.values()) > _LARGEST_BOUND or not planner.affords(implied, _IMPLIED_BUDGET):
        least = {n: min(implied[n], bound) for n, bound in _observed(context, open_sizes).items()}
        finite = {n: implied[n] if implied[n] <= _LARGEST_BOUND else least[n] for n in least}
        bounds = planner.widest(least, finite, _IMPLIED_BUDGET)
        if not context.settings.has_samples:  # Generated inputs say little of the real sizes.
            roomy = {n: max(bounds[n], min(implied[n], _ROOMY_BOUND)) for n in bounds}
            bounds = planner.widest(bounds, roomy, _GUESSED_BUDGET)
    for name, size in open_sizes.items():
        size.bound = int(bounds[name])
    guessed = [size for name, size in open_sizes.items() if bounds[name] < implied[name]]
    if guessed and context.settings.examples:
        context.warnings.append(_guess_warning(guessed, context.settings.has_samples))


def largest_facts(context: Context) -> Facts:
    """Infer the tensors of a bounded graph at the largest inputs, with each size at its bound."""
    surgery = context.surgery

    def limit(size: Tensor) -> int | None:  # TensorRT plans for this, whatever the graph implies.
        operands = node.inputs if (node := producer(size, "Min")) else ()
        values = (surgery.fact(each).value for each in operands)
        return min((int(each.max()) for each in values if each is not None), default=None)

    sizes = [Size(x, x.name, True, limit(x)) for x in find_sizes(surgery, context.shape_inputs)]
    return _Planner(context, sizes).largest_facts({})


def _observed(context: Context, sizes: Mapping[str, Size]) -> dict[str, float]:
    runs = context.settings.observe(computing(context.surgery.export(), sizes))
    if runs is None:
        return dict.fromkeys(sizes, _UNSEEN_BOUND)
    if not runs:
        label = next(iter(sizes.values())).label
        raise InputError(
            f"The size {label!r} is computed from data, and ONNX Runtime could not run "
            "the model to see it.",
            f"Give the most that it may be: --bound '{label}=N'.",
        )
    seen = {name: max(int(np.abs(run[name]).max(initial=1)) for run in runs) for name in sizes}
    return {name: min(HEADROOM * most, _LARGEST_BOUND) for name, most in seen.items()}


def _guess_warning(sizes: Sequence[Size], has_samples: bool) -> str:
    listed = ", ".join(dict.fromkeys(f"{size.label!r} at {size.bound}" for size in sizes))
    evidence = "the sample inputs" if has_samples else "generated inputs, not real ones"
    return (
        f"The graph implies no usable limit for some sizes, so their bounds are guesses from "
        f"{evidence}: {listed}. An input that passes one raises the overflow flag. "
        "Set them with --bound TENSOR=N."
    )


class _Planner:
    """What the graph implies of its sizes, and how large its tensors are for some bounds."""

    def __init__(self, context: Context, sizes: Sequence[Size]) -> None:
        self._surgery, self._model = context.surgery, context.surgery.export()
        examples = examples_of(context)
        estimates = [infer(self._model, example) for example in examples]
        ranges = ValueRanges(self._surgery, estimates if context.settings.examples else ())
        self.implied = {s.tensor.name: max(ranges.of(s.tensor).magnitude, 1) for s in sizes}
        self._settled = {s.tensor.name: s.bound or self.implied[s.tensor.name] for s in sizes}
        self._largest_inputs = examples[-1]
        self._fixed = {n for n, fact in estimates[-1].items() if fact.static_shape is not None}

    def largest_facts(self, bounds: Mapping[str, float]) -> Facts:
        assumed = {}
        for name, bound in {**self._settled, **bounds}.items():
            fact = self._surgery.facts[name]
            if bound <= _LARGEST_BOUND and fact.static_shape is not None:
                assumed[name] = Fact.of_array(np.full(fact.static_shape, bound).astype(fact.dtype))
        return infer(self._model, {**assumed, **self._largest_inputs})

    def _largest_tensor(self, bounds: Mapping[str, float]) -> int:
        facts = self.largest_facts(bounds)
        shapes = (fact.shape or () for name, fact in facts.items() if name not in self._fixed)
        return max((math.prod(size or 1 for size in shape) for shape in shapes), default=0)

    def affords(self, bounds: Mapping[str, float], budget: int) -> bool:
        return self._largest_tensor(bounds) <= budget

    def widest(
        self, least: Mapping[str, float], most: Mapping[str, float], budget: int
    ) -> dict[str, float]:
        """Return the bounds nearest to `most` that fit the budget, and never less than `least`."""
        trials = [dict(least)]
        for ceiling in (2**power for power in range(32)):
            trial = {name: max(least[name], min(most[name], ceiling)) for name in least}
            trials += [trial] * (trial != trials[-1])
        fitting = bisect_left(trials, True, lo=1, key=lambda t: not self.affords(t, budget))
        return trials[fitting - 1]

"""Lay out the plot of each candidate's error against its time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from trtgraft.core.speed import Contender

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 460, 10, 210
_LEAST_ERROR = 1e-8  # The axis is logarithmic, so an exact result is drawn here.


@dataclass(frozen=True)
class Dot:
    """One candidate's place in the plot."""

    number: int
    x: float
    y: float
    style: str
    title: str


@dataclass(frozen=True)
class Plot:
    """The dots, and each axis's marks with their labels."""

    dots: list[Dot]
    times: list[tuple[float, str]]
    errors: list[tuple[float, str]]


def scatter(contenders: Sequence[Contender]) -> Plot:
    measured = [
        (number, each, each.ms, math.log10(max(each.error, _LEAST_ERROR)))
        for number, each in enumerate(contenders)
        if each.ms and each.error is not None and math.isfinite(each.error)
    ]
    slowest = 1.1 * max((ms for _, _, ms, _ in measured), default=1)
    powers = [power for *_, power in measured] or [0]
    low, high = math.ceil(min(powers)) - 1, math.floor(max(powers)) + 1

    def x(ms: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * ms / slowest, 1)

    def y(power: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (power - low) / (high - low), 1)

    dots = [
        Dot(n, x(ms), y(power), "chosen" if c.chosen else "within" if n else "stock", c.change)
        for n, c, ms, power in measured
    ]
    times = [(x(slowest * step / 4), f"{slowest * step / 4:.2g}") for step in range(5)]
    return Plot(dots, times, [(y(power), f"1e{power}") for power in range(low, high + 1)])

"""The result of a search."""

from dataclasses import dataclass

from trtgraft.compiler.evaluate import Evaluation
from trtgraft.core.precision import Trial
from trtgraft.core.speed import Contender


@dataclass(frozen=True)
class Outcome:
    """The evaluation that a search chose, and what else it tried."""

    best: Evaluation
    trials: tuple[Trial, ...] = ()
    speed_up: float | None = None  # over TF32
    contenders: tuple[Contender, ...] = ()


def speed_up(ours: Evaluation, tf32: Evaluation) -> float | None:
    return tf32.latency.median / ours.latency.median if tf32.latency and ours.latency else None

"""What `bench` adds for a decoder: the time to its first token, and its tokens a second."""

import statistics
import time
from typing import TYPE_CHECKING

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError
from trtgraft.core.progress import announce
from trtgraft.core.report import Report
from trtgraft.core.session import Session
from trtgraft.core.state import State

if TYPE_CHECKING:
    from trtgraft.runtime.loaded_engine import Engine

_ROUNDS = 3  # after one that warms up


def time_decoding(engine: "Engine", state: State, feeds: Feeds, steps: int, report: Report) -> None:
    """Time a session by the wall clock, so that the host's work and the copies count."""
    assert state.tokens
    announce("timing a session")
    given = {name: array for name, array in feeds.items() if name not in state.kept_by_session}
    tokens, least = given[state.tokens], engine.profile.get(state.tokens)
    step = tokens[:, : least.min[1]] if least else tokens
    cache, axis = next(iter(state.caches.items()))
    room = (state.capacity or engine.profile[cache].max[axis] + 1) // step.shape[1]
    prompt = tokens[:, : max(room // 2, 1) * step.shape[1]]
    steps = min(steps, room - prompt.shape[1] // step.shape[1])
    session, rounds = engine.session(), list[tuple[float, float]]()
    try:
        for _ in range(1 + _ROUNDS):
            session.reset()
            first = _seconds(session, given | {state.tokens: prompt}, 1)
            rounds.append((first, _seconds(session, {state.tokens: step}, steps)))
    except InputError as problem:
        report.warn(f"A session was not timed. {problem}")
        return
    first, rest = map(statistics.median, zip(*rounds[1:], strict=True))
    batch, length = prompt.shape[:2]
    report.details["first token"] = f"{first * 1000:.4g} ms, for {batch} x {length} tokens"
    rate = batch * step.shape[1] * steps / rest
    report.details["tokens a second"] = f"{rate:.0f}, over {steps} steps at batch {batch}"


def _seconds(session: Session, feeds: Feeds, steps: int) -> float:
    started = time.perf_counter()
    for _ in range(steps):
        session.run(feeds)
    return time.perf_counter() - started

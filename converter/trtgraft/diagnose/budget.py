"""The worker in which trial engines are built, with the limits on a search."""

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trtgraft.compiler.build import build, build_piece
from trtgraft.core.process import Result, Worker

_LEAST_PATIENCE = 120.0  # seconds
_SLOWER_IS_A_HANG = 10


class Budget(Worker):
    """A worker that counts builds, and takes a call that is far slower than the rest for a hang."""

    def __init__(
        self,
        folder: Path,
        max_builds: int,
        seconds: float,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`seconds` is the time for all calls together, or 0 for no limit."""
        super().__init__(folder, environment)
        self.builds, self._max_builds, self._slowest = 0, max_builds, 0.0
        self.deadline = time.monotonic() + (seconds or math.inf)

    def remains(self) -> bool:
        return time.monotonic() < self.deadline and self.builds < self._max_builds

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        started, hang = time.monotonic(), max(_LEAST_PATIENCE, _SLOWER_IS_A_HANG * self._slowest)
        self.builds += function in (build, build_piece)
        self.seconds = min(max(self.deadline - started, 1), hang if self.builds > 1 else math.inf)
        try:
            return super().call(function, *arguments)
        finally:
            self._slowest = max(self._slowest, time.monotonic() - started)

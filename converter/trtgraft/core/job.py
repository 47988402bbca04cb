"""One request, as it travels to the child process."""

from dataclasses import dataclass, field
from pathlib import Path

from trtgraft.core.options import Options


@dataclass(frozen=True)
class Job:
    command: str
    options: Options = field(default_factory=Options)
    model: Path | None = None
    engine: Path | None = None
    output: Path | None = None
    scratch: Path | None = None  # where `rewrite` leaves the model for a caller in Python
    rng: tuple[int, int] | None = None
    runs: int = 100

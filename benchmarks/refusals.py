"""How long refusing bad input takes, in 4 GB of memory: python -m benchmarks.refusals"""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import trtgraft
from tests.bad_models import BAD_MODELS
from tests.support import capped, save
from trtgraft.core.manifest import manifest_path

MOST_SECONDS = 5

Attempt = tuple[str, list[str | Path]]  # a name, and the command's arguments


def bad_models(folder: Path) -> Iterator[Attempt]:
    for number, (name, (write, _)) in enumerate(BAD_MODELS.items()):
        (own := folder / str(number)).mkdir()
        yield name, ["convert", write(own)]


def bad_inputs(model: Path) -> Iterator[Attempt]:
    yield "min above max", ["convert", model, "--dim", "n=4:2:1"]
    for name, feeds in {
        "wrong name": {"z": np.ones(2, np.float32)},
        "wrong shape": {"x": np.ones((2, 2), np.float32)},
        "wrong type": {"x": np.array(["a", "b"])},
    }.items():
        np.savez(path := model.with_name(f"{name}.npz"), allow_pickle=False, **feeds)
        yield name, ["convert", model, "--inputs", path]


def bad_engines(model: Path) -> Iterator[Attempt]:
    trtgraft.convert(model, good := model.with_name("good.engine"), dims={"n": 2}, validate=False)
    (cut := model.with_name("cut.engine")).write_bytes(good.read_bytes()[:-1])
    yield "engine cut short", ["validate", model, cut]
    (changed := model.with_name("changed.engine")).write_bytes(good.read_bytes()[::-1])
    shutil.copyfile(manifest_path(good), manifest_path(changed))
    yield "another plan's manifest", ["validate", model, changed]


def main() -> None:
    seconds, unclear = {}, []
    with tempfile.TemporaryDirectory() as name:
        model = save("(float[n] x) => (float[n] y) { y = Neg(x) }", folder := Path(name))
        for case, arguments in (*bad_models(folder), *bad_inputs(model), *bad_engines(model)):
            started = time.perf_counter()
            result = capped(*arguments)
            seconds[case] = time.perf_counter() - started
            lines = [line for line in result.stderr.splitlines() if not line.endswith("...")]
            if result.returncode not in (2, 3) or len(lines) != 1 or seconds[case] > MOST_SECONDS:
                unclear.append(f"{case}: exit status {result.returncode}\n{result.stderr}")
    slowest = max(seconds, key=seconds.__getitem__)
    print(f"{len(seconds) - len(unclear)} of {len(seconds)} refused in one line, in time")
    print(f"{min(seconds.values()):.1f} to {seconds[slowest]:.1f} s; the slowest: {slowest}")
    sys.exit("\n".join(unclear) or None)


if __name__ == "__main__":
    main()

"""Read one job from standard input, do it, and send back progress and the report."""

import os
import pickle
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

from trtgraft.core.errors import Error, MachineError
from trtgraft.core.progress import listening


def main() -> None:
    channel, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints goes to the log

    def send(*message: Any) -> None:
        with lock:
            pickle.dump(message, channel)
            channel.flush()

    job, folder, report = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    from trtgraft.jobs import do

    refusal: Error | None = None
    try:
        with listening(lambda step, detail: send("progress", step, detail)):
            do(job, folder, report)
    except Error as error:
        refusal = error
    except MemoryError:
        refusal = MachineError("Out of memory. Use smaller shapes, or a larger machine.")
    except OSError as problem:
        refusal = MachineError(
            f"{problem}. Work files go under {folder.parent}; TMPDIR moves them."
        )
    send("done", report, refusal)


def _end_with_parent(folder: Path) -> None:
    """The pipe closes when the parent dies, however it dies."""
    os.read(0, 1)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main()

"""Read one job from standard input, do it, and send back progress and the report."""

import gc
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from trtgraft.core.errors import ConversionError, Error, MachineError, first_line, refusal_for
from trtgraft.core.files import note_drafts_in, remove_drafts
from trtgraft.core.progress import listening


def main() -> None:
    channel, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # whatever a library prints goes to the log

    def send(*message: Any) -> None:
        with lock:
            pickle.dump(message, channel)
            channel.flush()

    job, folder, report = pickle.load(sys.stdin.buffer)
    note_drafts_in(folder)
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    gc.disable()  # imports make many objects and no garbage
    from trtgraft.commands import do

    gc.freeze()
    gc.enable()

    refusal: Error | None = None
    try:
        with listening(lambda step, detail: send("progress", step, detail)):
            do(job, folder, report)
    except Error as error:
        refusal = error
    except MemoryError:
        refusal = MachineError("Out of memory. Use smaller shapes, or a larger machine.")
    except OSError as problem:
        refusal = refusal_for(problem)
    except Exception as problem:
        refusal = _unforeseen(problem)
    send("done", report, refusal)


def _unforeseen(problem: Exception) -> Error:
    frames = traceback.extract_tb(problem.__traceback__)
    package = Path(__file__).parents[1]
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(package)][-1]
    return ConversionError(
        f"Stopped by {type(problem).__name__} at {Path(last.filename).relative_to(package)}:"
        f"{last.lineno}: {first_line(problem)}. If `onnx.checker` finds the model malformed, "
        "export it again. If not, this is a fault in trtgraft: please report it."
    )


def _end_with_parent(folder: Path) -> None:
    """The pipe closes when the parent dies, however it dies."""
    os.read(0, 1)
    remove_drafts(folder)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)  # with any process that the job started


if __name__ == "__main__":
    main()

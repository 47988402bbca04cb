"""Run a data loader script, in Polygraphy's convention: `load_data()` yields dicts of arrays."""

import runpy
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from trtgraft.core.errors import InputError, first_line
from trtgraft.core.options import script_and_function


def run_loader(given: str) -> Iterator[Mapping[str, Any]]:
    script, function = script_and_function(given)
    if not script.is_file():
        raise InputError(f"There is no data loader script at {script}.", "Check the path.")
    count, home = 0, str(script.resolve().parent)
    sys.path.insert(0, home)  # Like any script, it can import its neighbours.
    try:
        load_data = runpy.run_path(str(script), run_name="data_loader").get(function)
        if not callable(load_data):
            raise InputError(
                f"{script} has no {function}().", "Define one that yields dicts of arrays."
            )
        for count, sample in enumerate(load_data(), 1):
            if not isinstance(sample, Mapping):
                raise InputError(
                    f"Item {count} from {function}() in {script} is a {type(sample).__name__}.",
                    "Yield dicts from input name to array.",
                )
            yield sample
    except InputError:
        raise
    except (Exception, SystemExit) as problem:  # The user's code may raise anything.
        raise InputError(
            f"The loader {script} failed with {type(problem).__name__}: {first_line(problem)}.",
            "Fix the script.",
        ) from None
    finally:
        sys.path.remove(home)
    if not count:
        raise InputError(f"{function}() in {script} yielded nothing.", "Yield dicts of arrays.")

"""Run an ONNX graph on the CPU: in ONNX Runtime or, where that cannot load it, onnx.reference."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import first_line
from trtgraft.core.interface import OVERFLOW_OUTPUT
from trtgraft.core.overflow_flag import Bounds, check_alarm
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.io import weights
from trtgraft.graph.ort import ORT_IR_VERSION, is_unknown_operator, open_session, session_options
from trtgraft.graph.protos import all_nodes
from trtgraft.validate.mixed_session import MixedSession
from trtgraft.validate.numpy_operators import numpy_operator
from trtgraft.validate.ort_faults import loses_updates_in_threads, ort_fault

ORT = "ONNX Runtime"
ORT_AND_NUMPY = "ONNX Runtime with NumPy operators"


class OracleError(Exception):
    """The graph did not run."""


class RejectedInputsError(OracleError):
    """The graph loaded, but failed on these inputs."""


class Oracle:
    """A graph loaded on the CPU, ready to run. `name` says which library runs it."""

    def __init__(
        self, graph: onnx.ModelProto, folder: Path, optimise: bool = False, bounds: Bounds = ()
    ) -> None:
        self._bounds = bounds
        self._inputs = {info.name: Fact.of_info(info).dtype for info in graph.graph.input}
        self._outputs = [info.name for info in graph.graph.output]
        model = deepcopy(graph)
        unknown = list(filter(is_unknown_operator, all_nodes(model.graph)))
        if unknown and all(map(numpy_operator, unknown)):
            self._session: Any = MixedSession(model, lambda part: _load(part, folder, optimise)[0])
            self.name = ORT_AND_NUMPY
        else:
            self._session, self.name = _load(model, folder, optimise)

    def run(self, feeds: Feeds) -> Feeds:
        typed = {name: np.asarray(feeds[name], dtype) for name, dtype in self._inputs.items()}
        try:
            with np.errstate(all="ignore"):
                results = self._session.run(self._outputs, typed)
        except OracleError:
            raise
        except Exception as problem:
            failure = RejectedInputsError if self.name in (ORT, ORT_AND_NUMPY) else OracleError
            raise failure(f"{self.name} failed: {first_line(problem)}") from None
        arrays = (result if isinstance(result, list) else np.asarray(result) for result in results)
        outputs: dict[str, Any] = dict(zip(self._outputs, arrays, strict=True))
        if OVERFLOW_OUTPUT in outputs:
            check_alarm(outputs.pop(OVERFLOW_OUTPUT).item(), self._bounds)
        return outputs


def _load(model: onnx.ModelProto, folder: Path, optimise: bool) -> tuple[Any, str]:
    try:
        return _ort_session(model, folder, optimise), ORT
    except Exception as refusal:  # neither library's errors have a narrower base
        return _reference_session(model, folder, first_line(refusal)), "onnx.reference"


def _ort_session(model: onnx.ModelProto, folder: Path, optimise: bool) -> Any:
    for fact in map(Fact.of_info, (*model.graph.input, *model.graph.output)):
        if fact.dtype is not None and not fact.is_plain:
            raise TypeError(f"it exchanges no {fact.dtype} arrays")
    for fault in filter(None, map(ort_fault, all_nodes(model.graph))):
        raise TypeError(fault)
    model.ir_version = min(model.ir_version, ORT_IR_VERSION)
    options = session_options(optimise)
    if any(map(loses_updates_in_threads, all_nodes(model.graph))):
        options.intra_op_num_threads = 1
    return open_session(model, folder, options)


def _reference_session(model: onnx.ModelProto, folder: Path, ort_refusal: str) -> Any:
    from trtgraft.validate.onnx_reference import stand_in  # slow to import

    weights.bring_back(model, folder)
    try:
        return stand_in(model)
    except Exception as problem:
        raise OracleError(
            f"neither ONNX Runtime ({ort_refusal}) nor onnx.reference ({first_line(problem)}) "
            "can load it"
        ) from None

"""Open ONNX Runtime sessions, and run single nodes so that folded constants match the reference."""

import os
import sys
import tempfile
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from trtgraft.core.arrays import Array
from trtgraft.graph.io.weights import linked_files
from trtgraft.graph.opsets.versions import is_redefined
from trtgraft.graph.protos import STANDARD_DOMAINS, onnx_type

# ONNX Runtime refuses files newer than itself, though it never reads what they add.
ORT_IR_VERSION = 10
_SURE_OPSET = 24  # every supported ONNX Runtime loads it
_USE_BUFFERS_IN_PLACE = "session.use_external_initializer_file_buffers_directly"


def session_options(optimise: bool = False) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    # Waiting threads would otherwise take the cores from the builder, and from other jobs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # By itself it starts a thread for each core of the machine, even those that we may not use.
    if sys.platform == "linux" and (cores := len(os.sched_getaffinity(0))) != os.cpu_count():
        options.intra_op_num_threads = cores
    # Planning the reuse of buffers takes quadratic time in release 1.30. The arena reuses them too.
    options.enable_mem_reuse = False
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    return options


def open_session(model: onnx.ModelProto, folder: Path, options: Any) -> Any:
    """Open a CPU session for a model whose weights were set aside in `folder`."""
    if files := linked_files(model, folder):  # ONNX Runtime follows no link out of a folder
        options.add_session_config_entry(_USE_BUFFERS_IN_PLACE, "1")
        sizes = [len(file) for file in files.values()]
        options.add_external_initializers_from_files_in_memory([*files], [*files.values()], sizes)
    handle, path = tempfile.mkstemp(".onnx", dir=folder)
    with os.fdopen(handle, "wb") as file:
        file.write(model.SerializeToString())
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    session.mapped_files = files  # they must last as long as it does
    return session


def evaluate(node: onnx.NodeProto, inputs: Sequence[Array], opset: int) -> list[Array] | None:
    """Return the node's outputs, or None where ONNX Runtime cannot compute them."""
    dtypes = [array.dtype for array in inputs]
    session = _session_for(node, dtypes, opset)
    # What a later opset adds, such as a type or an attribute, the earlier one refuses.
    if session is None and opset > _SURE_OPSET and not is_redefined(node.op_type, opset):
        session = _session_for(node, dtypes, _SURE_OPSET)
    if session is None:
        return None
    try:
        names = (info.name for info in session.get_inputs())
        return list(session.run(None, dict(zip(names, inputs, strict=True))))
    except Exception:  # ONNX Runtime's errors share no narrower base
        return None


def has_kernel(node: onnx.NodeProto, dtypes: Sequence[np.dtype[Any]], opset: int) -> bool:
    return _session_for(node, dtypes, opset) is not None


def is_unknown_operator(node: onnx.NodeProto) -> bool:
    """Tell whether neither ONNX nor ONNX Runtime says what the node's operator computes."""
    domain = "" if node.domain in STANDARD_DOMAINS else node.domain
    return not onnx.defs.has(node.op_type, domain) and (domain, node.op_type) not in _kernels()


@cache
def _kernels() -> frozenset[tuple[str, str]]:
    kernels = ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    return frozenset((k.domain, k.op_name) for k in kernels if k.provider == "CPUExecutionProvider")


def _session_for(node: onnx.NodeProto, dtypes: Sequence[np.dtype[Any]], opset: int) -> Any:
    inputs = [name and f"in{index}" for index, name in enumerate(node.input)]
    outputs = [name and f"out{index}" for index, name in enumerate(node.output)]
    anonymous = onnx.NodeProto(
        op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute
    )
    return _session(anonymous.SerializeToString(), tuple(map(onnx_type, dtypes)), opset)


@lru_cache(maxsize=512)
def _session(serialised_node: bytes, types: tuple[int, ...], opset: int) -> Any:
    helper, node = onnx.helper, onnx.NodeProto.FromString(serialised_node)
    typed = zip(filter(None, node.input), types, strict=True)
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_tensor_value_info(name, elem_type, None) for name, elem_type in typed],
        [helper.make_empty_tensor_value_info(name) for name in node.output if name],
    )
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=ORT_IR_VERSION)
    options = session_options()
    options.intra_op_num_threads = 1
    try:
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:
        return None

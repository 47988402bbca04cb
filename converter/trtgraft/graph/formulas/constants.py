"""Constants of any size and type, for rules that compute new weights from old ones."""

import onnx_graphsurgeon as gs

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.flow import ancestors
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.io.weights import store
from trtgraft.graph.surgery import Surgery, Tensor, op_of


def is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, gs.Constant) or any(op_of(n) == "Constant" for n in tensor.inputs)


def comes_from_shapes(tensor: Tensor) -> bool:
    """Is the tensor computed from constants and shapes alone, and from no input's values?"""
    return all(source.inputs or is_constant(source) for source in ancestors([tensor]))


def new_weights(surgery: Surgery, wish: str, values: Array) -> Tensor:
    """Make a constant. A large one joins the weights file, since a graph may not pass 2 GB."""
    return surgery.new_constant(surgery.names.fresh(wish), store(values, surgery.folder))


def weights(b: Builder, values: Array) -> Value:
    return b.value(new_weights(b.surgery, f"{b.node.name}/weights", values))

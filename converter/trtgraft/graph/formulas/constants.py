"""Constants of any size and type, for rules that compute new weights from old ones."""

import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.ir.tensor import LazyValues

from trtgraft.core.arrays import Array
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.io.weights import WEIGHTS_FILE
from trtgraft.graph.surgery import Surgery, Tensor, op_of

_LARGEST_INLINE_BYTES = 1 << 16
_ALIGNMENT = 64


def is_constant(tensor: Tensor) -> bool:
    return isinstance(tensor, gs.Constant) or any(op_of(n) == "Constant" for n in tensor.inputs)


def new_weights(surgery: Surgery, wish: str, values: Array) -> Tensor:
    """Large ones join the weights file, since a graph in memory may not pass 2 GB."""
    tensor = onnx.numpy_helper.from_array(values, surgery.names.fresh(wish))
    if values.nbytes > _LARGEST_INLINE_BYTES:
        with (surgery.folder / WEIGHTS_FILE).open("ab") as store:
            store.write(bytes(-store.tell() % _ALIGNMENT))
            offset, length = store.tell(), store.write(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, WEIGHTS_FILE, offset, length)
        tensor.ClearField("raw_data")
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())  # frees the data
    surgery.facts[tensor.name] = Fact.of_tensor(tensor)
    return gs.Constant(tensor.name, LazyValues(tensor))


def weights(b: Builder, values: Array) -> Value:
    return b.value(new_weights(b.surgery, f"{b.node.name}/weights", values))

"""Which dimensions are sure to stay between their sizes at the profile's min and max."""

import onnx

from trtgraft.graph.protos import all_graphs

_PREFIX = "trtgraft input dimension "


def bounded_axes(model: onnx.ModelProto) -> dict[str, set[int]]:
    """By tensor, the axes that ONNX's inference shows to be an input's own dimension.

    A computed size, such as `total - past`, can be largest away from the profile's corners.
    """
    marked = onnx.ModelProto()
    marked.CopyFrom(model)
    for graph in all_graphs(marked.graph):
        graph.ClearField("value_info")
        for info in graph.output:
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
    for info in marked.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_param = _PREFIX + (dim.dim_param or f"{info.name} {axis}")
    graphs = all_graphs(onnx.shape_inference.infer_shapes(marked, data_prop=True).graph)
    return {
        info.name: {
            axis
            for axis, dim in enumerate(info.type.tensor_type.shape.dim)
            if dim.dim_param.startswith(_PREFIX)
        }
        for graph in graphs
        for info in (*graph.input, *graph.value_info, *graph.output)
    }

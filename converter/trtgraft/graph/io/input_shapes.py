"""Make a model's declared input shapes agree with what the user's ranges and samples show."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace

from trtgraft.core.dimension_names import PLACEHOLDER, misleading_names
from trtgraft.core.shapes import Profile, Shape
from trtgraft.graph.io.load import Model
from trtgraft.graph.protos import all_graphs


def fitted(model: Model, profile: Profile, samples: Iterable[Mapping[str, Shape]] = ()) -> Model:
    """Give a rank to inputs that lack one, and drop each name that stands for several sizes.

    TensorRT and the rewrites both take axes of one name to be equal.
    """
    shaped = {name: span for name, span in profile.items() if not span.of_values}
    spans = {name: [*zip(s.min, s.opt, s.max, strict=True)] for name, s in shaped.items()}
    uses = Counter(d for spec in model.inputs for d in spec.shape or () if isinstance(d, str))
    dropped = {name for name, count in uses.items() if count > 1 and PLACEHOLDER.fullmatch(name)}
    dropped |= misleading_names([s for s in model.inputs if s.name in shaped], [spans, *samples])
    unranked = {spec.name for spec in model.inputs if spec.shape is None and spec.name in shaped}
    if not (dropped or unranked):
        return model
    proto = deepcopy(model.proto)
    for info in (info for info in proto.graph.input if info.name in unranked):
        info.type.tensor_type.shape.SetInParent()
        for low, _, high in spans[info.name]:
            info.type.tensor_type.shape.dim.add(dim_value=low if low == high else None)
    for graph in all_graphs(proto.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_param in dropped:
                    dim.ClearField("dim_param")
    return replace(model, proto=proto)

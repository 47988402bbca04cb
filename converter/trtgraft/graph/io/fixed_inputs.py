"""Turn some of a model's inputs into constants, for `--fix`."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from trtgraft.core.arrays import Feeds, as_array, conform
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.interface import TensorSpec
from trtgraft.graph.io.load import Model
from trtgraft.graph.io.weights import store


def fixed_arrays(inputs: Sequence[TensorSpec], given: Mapping[str, Any]) -> Feeds:
    """Return the values in the inputs' own types. One number fills an input of fixed shape."""
    specs, arrays = {spec.name: spec for spec in inputs}, {}
    for name, value in given.items():
        if name not in specs:
            raise InputError(f"--fix: the model has no input {name!r}.", suggest(name, specs))
        spec = specs[name]
        try:
            array = as_array(value, name)
            if array.size == 1 and spec.static_shape is not None:
                array = np.full(spec.static_shape, array.item())
            arrays[name] = conform(array, spec)
        except InputError:
            raise InputError(
                f"--fix: the value does not suit the input {name!r}, which is {spec.type_text}.",
                "Give values that its type can hold, in nested lists of its shape.",
            ) from None
    return arrays


def with_constants(model: Model, arrays: Feeds) -> Model:
    """Return the model with these constants in the place of the inputs of their names."""
    if not (fixed := [spec for spec in model.inputs if spec.name in arrays]):
        return model
    proto = deepcopy(model.proto)
    for spec in fixed:
        proto.graph.input.remove(next(i for i in proto.graph.input if i.name == spec.name))
        proto.graph.initializer.append(store(conform(arrays[spec.name], spec), model.folder))
        proto.graph.initializer[-1].name = spec.name
    return replace(model, proto=proto)

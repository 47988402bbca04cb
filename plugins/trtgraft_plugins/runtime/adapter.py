"""The adapter from TensorRT's IPluginV3 and creator interfaces to our `Plugin` class."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from trtgraft_plugins.runtime import fields
from trtgraft_plugins.runtime.dimension import Algebra
from trtgraft_plugins.runtime.errors import PluginError
from trtgraft_plugins.runtime.field_data import values_of
from trtgraft_plugins.runtime.plugin import FORMAT_FIELD, Plugin
from trtgraft_plugins.runtime.tensor import DType, Tensor

_DTYPES: dict[str, DType] = {
    "BOOL": np.dtype("bool"),
    "INT8": np.dtype("int8"),
    "UINT8": np.dtype("uint8"),
    "INT32": np.dtype("int32"),
    "INT64": np.dtype("int64"),
    "HALF": np.dtype("float16"),
    "BF16": np.dtype("bfloat16"),
    "FLOAT": np.dtype("float32"),
}
_TYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_GRAFTED_FIELD = "grafted.inputs"  # No field of a dataclass can have this name.


def make_creator(trt: Any, spec: type[Plugin]) -> Any:
    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version = spec.op_type, spec.version
            self.plugin_namespace = spec.namespace
            self._fields = _pack(trt, dict.fromkeys((FORMAT_FIELD, *fields.types_of(spec)), ""))
            self.field_names = trt.PluginFieldCollection(self._fields)

        def create_plugin(self, name: str, collection: Any, phase: Any) -> Any:
            values = _unpack(trt, collection)
            count = int(values.pop(_GRAFTED_FIELD)) if _GRAFTED_FIELD in values else None
            return make_adapter(trt, spec.from_attributes(values), count)

    return Creator()


def make_adapter(trt: Any, plugin: Plugin, grafted_inputs: int | None = None) -> Any:
    """Wrap a plugin as an IPluginV3.

    A plugin that is grafted onto another operator's layer owns only the first `grafted_inputs` of
    that layer's inputs. Its shape inputs are among them, as empty tensors of [0, *values].
    """
    return _adapter_class(trt)(plugin, grafted_inputs)


@cache
def _adapter_class(trt: Any) -> Any:
    """Define the IPluginV3 class. Its bases come from `trt`, so it cannot be defined sooner."""

    capabilities = trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime

    class Adapter(trt.IPluginV3, *capabilities):  # type: ignore[misc]
        def __init__(self, plugin: Plugin, grafted_inputs: int | None) -> None:
            for base in (trt.IPluginV3, *capabilities):
                base.__init__(self)
            self.plugin, self._grafted_inputs = plugin, grafted_inputs
            self.plugin_name, self.plugin_version = plugin.op_type, plugin.version
            self.plugin_namespace, self.num_outputs = plugin.namespace, plugin.output_count
            self.metadata_string = self.timing_cache_id = repr(plugin)
            graft = {} if grafted_inputs is None else {_GRAFTED_FIELD: str(grafted_inputs)}
            # TensorRT reads these through bare pointers, after the call that returns them.
            self._fields = _pack(trt, plugin.serialize() | graft)
            self._collection = trt.PluginFieldCollection(self._fields)
            self._places = [i for i in range(grafted_inputs or 0) if i not in plugin.shape_inputs]

        def _own(self, inputs: Any) -> Any:
            """Pick the inputs that the plugin reads on the device."""
            return inputs if self._grafted_inputs is None else [inputs[i] for i in self._places]

        def get_capability_interface(self, capability: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Adapter(self.plugin, self._grafted_inputs)

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            dtypes = self.plugin.output_dtypes([_dtype(each) for each in self._own(input_types)])
            return [getattr(trt.DataType, _TYPE_NAMES[dtype]) for dtype in dtypes]

        def get_output_shapes(self, inputs: Any, shape_inputs: Any, builder: Any) -> list[Any]:
            algebra = Algebra(trt, builder)
            shapes = [algebra.shape(each) for each in self._own(inputs)]
            values = [algebra.shape(each) for each in shape_inputs]
            if self._grafted_inputs is not None:
                values = [algebra.shape(inputs[place])[1:] for place in self.plugin.shape_inputs]
            return [algebra.dims(shape) for shape in self.plugin.output_shapes(shapes, values)]

        def supports_format_combination(self, place: int, tensors: Any, input_count: int) -> bool:
            # Networks are strongly typed, so `get_output_data_types` has judged the types.
            return bool(tensors[place].desc.format == trt.TensorFormat.LINEAR)

        def configure_plugin(self, inputs: Any, outputs: Any) -> None:
            self.plugin.output_dtypes([_dtype(each.desc.type) for each in self._own(inputs)])

        def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
            own = self._own(inputs)
            shapes = [_shape(each.max) for each in own]
            return self.plugin.workspace_size(shapes, [_dtype(each.desc.type) for each in own])

        def get_fields_to_serialize(self) -> Any:
            return self._collection

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()

        def set_tactic(self, tactic: int) -> None:
            """There is only the default one, but TensorRT requires the method."""

        def on_shape_change(self, inputs: Any, outputs: Any) -> None:
            self.plugin.prepare([_dtype(each.type) for each in self._own(inputs)])

        def enqueue(
            self,
            input_descriptions: Any,
            output_descriptions: Any,
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            self.plugin.enqueue(
                _tensors(self._own(input_descriptions), self._own(inputs)),
                _tensors(output_descriptions, outputs),
                workspace,
                stream,
            )

    return Adapter


def _dtype(data_type: Any) -> DType:
    if data_type.name not in _DTYPES:
        raise PluginError(f"Plugins take no tensors of type {data_type.name}.")
    return _DTYPES[data_type.name]


def _shape(dims: Any) -> tuple[int, ...]:
    return tuple(dims[axis] for axis in range(len(dims)))


def _tensors(descriptions: Any, addresses: Sequence[int]) -> list[Tensor]:
    return [
        Tensor(address, _shape(description.dims), _dtype(description.type))
        for description, address in zip(descriptions, addresses, strict=True)
    ]


def _pack(trt: Any, texts: dict[str, str]) -> list[Any]:
    kind = trt.PluginFieldType.CHAR
    return [trt.PluginField(name, text.encode() + b"\0", kind) for name, text in texts.items()]


def _unpack(trt: Any, collection: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field in collection:
        data = values_of(trt, field)
        if field.type in (trt.PluginFieldType.CHAR, trt.PluginFieldType.UNKNOWN):
            values[field.name] = data.tobytes().rstrip(b"\0")
        else:
            values[field.name] = data.item() if field.size == 1 else data.tolist()
    return values

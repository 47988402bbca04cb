"""The base class of all plugins. It does not depend on TensorRT."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from trtgraft_plugins.runtime import fields
from trtgraft_plugins.runtime.errors import FieldError, PluginError
from trtgraft_plugins.runtime.kernel import Kernel
from trtgraft_plugins.runtime.tensor import Array, DType, Shape, Tensor

FORMAT_FIELD = "format_version"
FORMAT_VERSION = 1
SHAPE_INDICES = "tensorrt_plugin_shape_input_indices"


@dataclasses.dataclass(frozen=True)
class Plugin(ABC):
    """A TensorRT plugin. Subclass it as a frozen dataclass, whose fields become the plugin's.

    An instance holds nothing but its fields, so any number of contexts and threads can share it.
    "Inputs" are the node's inputs on the device, in order, without its shape inputs.
    """

    op_type: ClassVar[str]
    version: ClassVar[str] = "1"
    namespace: ClassVar[str] = "trtgraft"
    output_count: ClassVar[int] = 1

    def __post_init__(self) -> None:
        for name, kind in fields.types_of(type(self)).items():
            value = fields.checked(getattr(self, name), kind, f"{self.op_type}: {name}")
            object.__setattr__(self, name, value)

    @property
    def shape_inputs(self) -> tuple[int, ...]:
        """The indices of the node's inputs whose values decide an output's shape."""
        return ()

    @abstractmethod
    def output_dtypes(self, dtypes: Sequence[DType]) -> list[DType]:
        """Return the outputs' types, or raise PluginError for unsupported input types."""

    @abstractmethod
    def output_shapes(
        self, shapes: Sequence[Shape], shape_values: Sequence[Shape] = ()
    ) -> list[Shape]:
        """Return the outputs' shapes. During a build, a dynamic size is a `Symbol`."""

    def workspace_size(self, shapes: Sequence[Shape], dtypes: Sequence[DType]) -> int:
        """Return the bytes of scratch memory that these shapes, and all smaller ones, need."""
        return 0

    @abstractmethod
    def kernels(self, dtypes: Sequence[DType]) -> list[Kernel]:
        """Return every kernel that `enqueue` may launch for these input types."""

    @abstractmethod
    def enqueue(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], workspace: int, stream: int
    ) -> None:
        """Launch on `stream`, after `prepare`. Never compiles, allocates or synchronises."""

    @abstractmethod
    def reference(self, *arrays: Array) -> list[Array]:
        """Compute the outputs with NumPy, from all of the node's inputs, shape inputs included."""

    def prepare(self, dtypes: Sequence[DType]) -> None:
        """Compile the kernels and load them into the current CUDA context, if not yet done."""
        self.output_dtypes(dtypes)
        for kernel in self.kernels(dtypes):
            kernel.load()

    def serialize(self) -> dict[str, str]:
        """Return the fields as the strings that an engine stores."""
        texts = {name: fields.to_text(getattr(self, name)) for name in fields.types_of(type(self))}
        return {FORMAT_FIELD: str(FORMAT_VERSION), **texts}

    def attributes(self) -> dict[str, str | list[int]]:
        """Return the attributes of an ONNX node that TensorRT parses into this plugin."""
        identity = {"plugin_version": self.version, "plugin_namespace": self.namespace}
        shape_inputs = {SHAPE_INDICES: list(self.shape_inputs)} if self.shape_inputs else {}
        return {**self.serialize(), **identity, **shape_inputs}

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> Self:
        """Make a plugin from `attributes()` or `serialize()`, or from plain numbers and lists."""
        given, kinds = dict(attributes), fields.types_of(cls)
        given.pop(SHAPE_INDICES, None)
        for name, ours in (
            (FORMAT_FIELD, str(FORMAT_VERSION)),
            ("plugin_version", cls.version),
            ("plugin_namespace", cls.namespace),
        ):
            if (theirs := str(fields.from_text(given.pop(name, ours), str))) != ours:
                raise FieldError(
                    f"{cls.op_type}: {name} is {theirs!r}, but this release reads {ours!r}. "
                    "Convert the model again, or install the release that converted it."
                )
        if unknown := sorted(given.keys() - kinds.keys()):
            raise FieldError(f"{cls.op_type} has no field {unknown[0]}. It has {', '.join(kinds)}.")
        for field in dataclasses.fields(cls):
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and field.name not in given:
                raise FieldError(f"{cls.op_type} needs the field {field.name}.")
        return cls(**{name: fields.from_text(value, kinds[name]) for name, value in given.items()})

    def check_dtypes(self, dtypes: Sequence[DType], *allowed: Sequence[DType]) -> None:
        """Require one input for each list of allowed types."""
        if len(dtypes) != len(allowed):
            raise PluginError(f"{self.op_type} takes {len(allowed)} input(s), not {len(dtypes)}.")
        for place, (dtype, options) in enumerate(zip(dtypes, allowed, strict=True)):
            if dtype not in options:
                names = " or ".join(map(str, options))
                raise PluginError(f"{self.op_type}: input {place} must be {names}, not {dtype}.")

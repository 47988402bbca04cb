"""Choose the Triton backend for an engine, and write its config.pbtxt."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from google.protobuf.text_encoding import CEscape

from trtgraft.core.errors import ConversionError
from trtgraft.core.interface import OVERFLOW_OUTPUT, RNG_INPUT, TensorSpec
from trtgraft.core.manifest import Manifest
from trtgraft.core.profile_sets import union
from trtgraft.core.target import STANDARD

_TYPES = {
    **{f"{u}int{bits}": f"{u.upper()}INT{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
}
_PLAN_TYPES = {"float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool"}
_ADDED = {
    RNG_INPUT: TensorSpec(RNG_INPUT, "int64", (2,)),
    OVERFLOW_OUTPUT: TensorSpec(OVERFLOW_OUTPUT, "int32", (1,)),
}


def why_python(manifest: Manifest) -> str | None:
    """Say why Triton's TensorRT backend cannot serve this engine, or return None if it can."""
    if manifest.target.flavour != STANDARD:
        return f"it was built by {manifest.target}"
    if manifest.staged:
        return "it is staged"
    if manifest.plugins:
        return "it has plugins"
    if manifest.recipe.kv_cache:
        return "it writes over its inputs"
    if manifest.environment:
        return f"it needs {', '.join(manifest.environment)} set"
    inputs, outputs = _plan_interface(manifest)
    if any(spec.shape == () for spec in (*inputs, *outputs)):
        return "it has a scalar input or output"
    if odd := [spec for spec in (*inputs, *outputs) if spec.dtype not in _PLAN_TYPES]:
        return f"{odd[0].name!r} is {odd[0].dtype}"
    return None


def tensorrt_config(name: str, manifest: Manifest) -> str:
    """Configure the TensorRT backend, which finds `is_shape_tensor` in the plan by itself."""
    lines = [*_header(name, len(manifest.profiles)), 'platform: "tensorrt_plan"']
    inputs, outputs = _plan_interface(manifest)
    if not all(spec.name in manifest.output_shapes for spec in manifest.outputs):
        outputs = []  # Triton then reads them from the plan.
    for role, specs in (("input", inputs), ("output", outputs)):
        for spec in specs:
            lines += _tensor(role, spec)
    return "\n".join(lines) + "\n"


def python_config(name: str, manifest: Manifest, plugins: Sequence[str]) -> str:
    """Configure the Python backend, in the model's own names and types."""
    lines = [*_header(name), 'backend: "python"']
    for role, specs in zip(("input", "output"), _interface(manifest), strict=True):
        for spec in specs:
            # The Python backend hands over NumPy's own types only.
            is_short = spec.dtype.startswith(("bfloat", "float8", "float4"))
            lines += _tensor(role, replace(spec, dtype="float32") if is_short else spec)
    if any(change.tensor == RNG_INPUT for change in manifest.interface_changes):
        lines += _tensor("input", _ADDED[RNG_INPUT], "optional: true")
    if plugins:
        listed = _quoted(json.dumps(list(plugins)))
        lines.append(f'parameters {{ key: "plugins" value {{ string_value: {listed} }} }}')
    return "\n".join(lines) + "\n"


def _header(name: str, profiles: int = 1) -> list[str]:
    # Unless they are named, the TensorRT backend uses only the first profile.
    named = f" profile: {json.dumps([*map(str, range(profiles))])}" * (profiles > 1)
    group = f"instance_group {{ kind: KIND_GPU{named} }}"
    # Nothing says that a model's rows are independent, so Triton must not batch requests.
    return [f"name: {_quoted(name)}", "max_batch_size: 0", group]


def _plan_interface(manifest: Manifest) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Return the inputs and outputs in the plan's names and types, with those that we added."""
    changes = {(change.tensor, change.kind): change.to for change in manifest.interface_changes}
    inputs, outputs = (
        [replace(spec, dtype=changes.get((spec.name, "retyped"), spec.dtype)) for spec in specs]
        for specs in _interface(manifest)
    )
    # Of an input that is also an output, the parser renames the input.
    inputs = [replace(spec, name=changes.get((spec.name, "renamed"), spec.name)) for spec in inputs]
    inputs += [_ADDED[RNG_INPUT]] * ((RNG_INPUT, "added") in changes)
    outputs += [_ADDED[OVERFLOW_OUTPUT]] * ((OVERFLOW_OUTPUT, "added") in changes)
    return inputs, outputs


def _interface(manifest: Manifest) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """Return the inputs and outputs, with a number only for each size that the plan fixes."""
    inputs = []
    for spec in manifest.inputs:
        span = union(manifest.profiles).get(spec.name)
        if span and not span.of_values:
            ends = zip(span.min, span.max, strict=True)
            spec = replace(spec, shape=tuple(low if low == high else None for low, high in ends))
        inputs.append(spec)
    outputs = []
    for spec in manifest.outputs:
        rank_alone = spec.shape and (None,) * len(spec.shape)  # The model's sizes may be stale.
        outputs.append(replace(spec, shape=manifest.output_shapes.get(spec.name, rank_alone)))
    return inputs, outputs


def _tensor(role: str, spec: TensorSpec, *flags: str) -> Iterator[str]:
    if spec.shape is None or spec.dtype not in _TYPES:
        raise ConversionError(
            f"Triton cannot declare the {role} {spec.name!r}, which is {spec.type_text}.",
            "Give it a rank and a common type in the model, and convert again.",
        )
    # Triton has neither scalars nor dimensions that are fixed at 0.
    dims = [size if isinstance(size, int) and size else -1 for size in spec.shape] or [1]
    fields = (
        f"name: {_quoted(spec.name)}",
        f"data_type: TYPE_{_TYPES[spec.dtype]}",
        f"dims: {dims}",
    )
    yield from (f"{role} {{", *(f"  {field}" for field in (*fields, *flags)), "}")


def _quoted(text: str) -> str:
    return f'"{CEscape(text.encode(), as_utf8=False)}"'

"""Attributes that are newer than TensorRT's parser, which would ignore them."""

from functools import cache

import onnx

from trtgraft.graph.builder import Builder, CannotLowerError
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.functions import expand
from trtgraft.rewrites.rule import Rule

_NEWEST_PARSED_OPSET = 24


@cache
def _recent_attributes() -> dict[str, dict[str, onnx.AttributeProto]]:
    """Return, by operator, the defaults of the attributes that are newer than the parser."""
    recent = {}
    for schema in onnx.defs.get_all_schemas():
        if not schema.domain and onnx.defs.has(schema.name, _NEWEST_PARSED_OPSET):
            old = onnx.defs.get_schema(schema.name, _NEWEST_PARSED_OPSET).attributes
            if new := {k: a.default_value for k, a in schema.attributes.items() if k not in old}:
                recent[schema.name] = new
    return recent


def _ignored_attribute(b: Builder) -> str | None:
    defaults, value = _recent_attributes()[b.node.op], onnx.helper.get_attribute_value
    given = (a for a in b.surgery.proto_of(b.node).attribute if a.name in defaults)
    return next((a.name for a in given if value(a) != value(defaults[a.name])), None)


def _honour_attributes(b: Builder) -> Outcome:
    if (name := _ignored_attribute(b)) is None:
        return None, ""
    outcome = expand(b)
    if outcome[0] is None:
        raise CannotLowerError(
            f"TensorRT would ignore its attribute `{name}`; export the model at opset "
            f"{_NEWEST_PARSED_OPSET} or earlier"
        )
    return outcome


RULES = (
    Rule(
        "recent-attribute",
        set(_recent_attributes()),
        "Expands or refuses a node with an attribute that is newer than the parser.",
        _honour_attributes,
        lambda b: _ignored_attribute(b) is not None,
    ),
)

"""Print, as JSON, what a TensorRT's Python bindings offer. This runs in a process of its own."""

import importlib
import json
import os
import sys

import numpy as np

import trtgraft_plugins
from trtgraft_plugins.runtime.adapter import make_creator
from trtgraft_plugins.runtime.field_data import values_of

sys.setdlopenflags(os.RTLD_LAZY)  # The libraries behind the bindings may be empty.
api = importlib.import_module(sys.argv[1])


def signature(member):
    return (getattr(member, "__doc__", None) or "") if callable(member) else ""


def members(owner, prefix=""):
    """Yield each public name, such as `Builder.create_network`, with its signature."""
    for name in dir(owner):
        if not name.startswith("_"):
            member = getattr(owner, name)
            yield prefix + name, signature(member)
            if isinstance(member, type) and prefix.count(".") < 2:
                yield from members(member, f"{prefix}{name}.")


def created(plugin):
    """Make a plugin as the parser does, and again from what it stores in a plan."""
    creator, char = make_creator(api, type(plugin)), api.PluginFieldType.CHAR
    texts = {name: text.encode() for name, text in plugin.serialize().items()}
    fields = [api.PluginField(name, text, char) for name, text in texts.items()]
    first = creator.create_plugin("node", api.PluginFieldCollection(fields), None)
    return creator.create_plugin("node", first.get_fields_to_serialize(), None).plugin


values = np.array([3, 4, 2**40])
facts = {
    "names": dict(members(api)),
    "alpha": created(trtgraft_plugins.LeakyRelu(alpha=0.125)).alpha,
    "list": values_of(api, api.PluginField("list", values, api.PluginFieldType.INT64)).tolist(),
}
print(json.dumps(facts))

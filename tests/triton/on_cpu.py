"""A model.py for a server with no GPU. It runs the exported one, whose plan it cannot run, on the
rewritten graph in ONNX Runtime.
"""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import onnx

import trtgraft
from trtgraft.core.arrays import conform
from trtgraft.core.manifest import read_manifest
from trtgraft.validate.oracle import Oracle

assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def load(plan, plugins):
    manifest = read_manifest(plan)
    graph = Oracle(onnx.load(plan.with_name("graph.onnx")), plan.parent, bounds=manifest.bounds)

    def run(feeds):
        return graph.run(feeds | {s.name: conform(feeds[s.name], s) for s in manifest.inputs})

    return SimpleNamespace(inputs=manifest.inputs, run=run)


trtgraft.load = load
TritonPythonModel = runpy.run_path(str(Path(__file__).with_name("exported.py")))[
    "TritonPythonModel"
]

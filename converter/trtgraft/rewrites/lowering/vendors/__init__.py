"""Vendors' operators that ONNX Runtime cannot run on a CPU, most of them TensorRT plugins.

Each rule brings a NumPy reference from `references`, by which the model is judged.
"""

from trtgraft.rewrites.lowering.vendors import (
    cuda_only,
    deformable,
    detection,
    fp8,
    regions,
    renamed,
)

_MODULES = (detection, deformable, regions, renamed, fp8, cuda_only)
RULES = tuple(rule for module in _MODULES for rule in module.RULES)

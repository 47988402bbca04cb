"""The operators that YOLO, MMDeploy and MMCV exports leave for TensorRT plugins to compute.

ONNX Runtime has none of them, so each rule brings a NumPy reference from `references`.
"""

from trtgraft.rewrites.lowering.vendors import deformable, detection, regions, renamed

RULES = (*detection.RULES, *deformable.RULES, *regions.RULES, *renamed.RULES)

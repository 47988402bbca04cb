"""The operators into which ONNX Runtime's optimisers fuse a graph, taken apart again."""

from trtgraft.rewrites.numeric.fused import activations, attention, norms, rotary

RULES = (*activations.RULES, *norms.RULES, *attention.RULES, *rotary.RULES)

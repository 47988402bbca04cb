"""The operators into which ONNX Runtime's optimisers fuse a graph, taken apart again."""

from trtgraft.rewrites.lowering.numeric.fused import activations, attention, grouped, norms, rotary

RULES = (*activations.RULES, *norms.RULES, *attention.RULES, *grouped.RULES, *rotary.RULES)

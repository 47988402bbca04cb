"""Rules that split ONNX Runtime's fused operators back into standard ones."""

from trtgraft.rewrites.lowering.numeric.fused import activations, attention, grouped, norms, rotary

RULES = (*activations.RULES, *norms.RULES, *attention.RULES, *grouped.RULES, *rotary.RULES)

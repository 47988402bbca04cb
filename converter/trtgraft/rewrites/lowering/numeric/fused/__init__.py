"""Rules that split ONNX Runtime's fused operators back into standard ones."""

from trtgraft.rewrites.lowering.numeric.fused import (
    activations,
    attention,
    grouped,
    mixture,
    norms,
    rotary,
    utilities,
)

_MODULES = (activations, norms, attention, grouped, rotary, mixture, utilities)
RULES = tuple(rule for module in _MODULES for rule in module.RULES)

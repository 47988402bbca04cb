"""Rules for tensor operators that TensorRT lacks or builds wrongly, such as pools and Resize."""

from trtgraft.rewrites.lowering.layers import (
    affine_grid,
    attention,
    col2im,
    conv,
    conv_transpose,
    fourier,
    linear_attention,
    matrices,
    norms,
    pooling,
    rearranging,
    recurrent,
    reductions,
    resize,
    retired,
    roi_align,
    roi_pool,
    sampling,
    vectors,
    windows,
)
from trtgraft.rewrites.rule import Rule

_MODULES = (
    *(affine_grid, attention, col2im, conv, conv_transpose, fourier, linear_attention, matrices),
    *(norms, pooling, rearranging, recurrent, reductions, resize, retired, roi_align),
    *(roi_pool, sampling, vectors, windows),
)
RULES: tuple[Rule, ...] = tuple(rule for module in _MODULES for rule in module.RULES)

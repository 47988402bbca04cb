"""Operators on tensors that TensorRT lacks, or builds wrongly, in layers that it has."""

from trtgraft.rewrites.layers import (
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
    roi_align,
    roi_pool,
    sampling,
    windows,
)
from trtgraft.rewrites.rule import Rule

RULES: tuple[Rule, ...] = (
    *affine_grid.RULES,
    *attention.RULES,
    *col2im.RULES,
    *conv.RULES,
    *conv_transpose.RULES,
    *fourier.RULES,
    *linear_attention.RULES,
    *matrices.RULES,
    *norms.RULES,
    *pooling.RULES,
    *rearranging.RULES,
    *recurrent.RULES,
    *reductions.RULES,
    *resize.RULES,
    *roi_align.RULES,
    *roi_pool.RULES,
    *sampling.RULES,
    *windows.RULES,
)

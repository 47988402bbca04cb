"""Operators on tensors that TensorRT lacks, or builds wrongly, in layers that it has."""

from trtgraft.rewrites.layers import (
    affine_grid,
    col2im,
    fourier,
    pooling,
    recurrent,
    resize,
    windows,
)
from trtgraft.rewrites.rule import Rule

RULES: tuple[Rule, ...] = (
    *affine_grid.RULES,
    *col2im.RULES,
    *fourier.RULES,
    *pooling.RULES,
    *recurrent.RULES,
    *resize.RULES,
    *windows.RULES,
)

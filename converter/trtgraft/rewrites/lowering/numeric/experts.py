"""GroupedMatMul for many tokens, where its ONNX function would copy a matrix for each choice.

GroupedMatMul(x, w, chosen)  ->  Gather(x @ every w, the row of each token and choice)
"""

import numpy as np

from trtgraft.graph.builder import Builder
from trtgraft.graph.formulas.axes import column, known_size, product
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.lowering.numeric.products import transposed
from trtgraft.rewrites.rule import Rule


def _lower(b: Builder) -> Outcome:
    x, weights, chosen = b.input(0), b.input(1), b.input(2).to(np.int64)
    tokens, groups = b.size(x, 0), b.size(weights, 0)
    if known_size(product(b, chosen, range(2)) > groups) == 0:
        return None, ""  # With so few tokens, gathering their matrices is quicker.
    every = b.MatMul(b.unsqueeze(x, 0), transposed(b, weights, b.attribute("transB")))
    if bias := b.optional(3):
        every = every + b.unsqueeze(bias, 1)
    rows = b.reshape(every, [groups * tokens, b.size(every, 2)])
    places = chosen * tokens + column(b, b.arange(tokens))
    return b.Gather(rows, places), "a product with every group, and a gather of the chosen rows"


RULES = (
    Rule(
        "grouped-product",
        {"GroupedMatMul"},
        "Multiplies by every group and gathers the results, unless there are few tokens.",
        _lower,
    ),
)

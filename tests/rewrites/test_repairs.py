"""Every form computes what the node did, and a compensated one loses next to nothing to TF32."""

from dataclasses import replace

import numpy as np
import pytest

from tests.rewrites.precision.halves import with_weights
from tests.support import bench_for, request_for
from trtgraft.compiler.device import Device
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.recipe import Repair
from trtgraft.rewrites.repairs import COMPENSATED, FORMS

PRODUCTS = {
    "matrix": ("float[n,5,64] x", "MatMul(x, w)", {"w": (64, 32)}),
    "two tensors": ("float[n,32,32] x", "MatMul(x, x)", {}),
    "vector": ("float[n,64] x", "MatMul(x, w)", {"w": (64,)}),
    "gemm": ("float[64,n] x", "Gemm<transA = 1, transB = 1>(x, w, c)", {"w": (32, 64), "c": (32,)}),
    "conv": ("float[n,32,9] x", "Conv<pads = [1, 1]>(x, w, c)", {"w": (16, 32, 3), "c": (16,)}),
    "grouped": ("float[n,32,9] x", "Conv<group = 2>(x, w, c)", {"w": (16, 16, 3), "c": (16,)}),
    "transposed": ("float[n,32,9] x", "ConvTranspose<strides = [2]>(x, w)", {"w": (32, 16, 4)}),
    "einsum": ("float[n,64] x", 'Einsum<equation = "ab,bc->ac">(x, w)', {"w": (64, 32)}),
}


def evaluated(form, product, folder, level):
    x, node, shapes = PRODUCTS[product]
    model = with_weights(f"({x}) => (y) {{ [it] y = {node} }}", **shapes)
    workload, recipe, _ = request_for(model, folder, dims="n=2:3:4")
    bench = bench_for(workload, recipe, level, device=Device() if level == "engine" else None)
    result = evaluate(workload, replace(recipe, repairs=(Repair(form, ("it",)),)), bench)
    assert result.failure is None and result.verdict == "passed"
    assert [d.node for d in result.program.decisions if d.rule == "repair"] == ["it"]
    return result.at("engine") or result.at("emulation")


@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_equivalent(form, tmp_path, level):
    assert evaluated(form, "matrix", tmp_path, level)


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_compensated_product_is_as_close_as_fp32(product, tmp_path, level):
    checks = evaluated(COMPENSATED, product, tmp_path, level)
    assert np.max([o.max_error / o.signal for c in checks for o in c.outputs]) < 2e-5

"""The other forms of an activation in half precision must give the same values."""

import re
from dataclasses import replace

import pytest

from tests.rewrites.optimise.forms import operators
from tests.rewrites.precision.halves import with_weights
from tests.support import bench_for, request_for
from trtgraft.compiler.evaluate import evaluate
from trtgraft.core.recipe import Repair

CONSTANTS = "<float one = {1}, float steep = {40}, float three = {3}, float small = {0.044715}>"
ACTIVATIONS = {
    "erf": "e = Erf(a)  f = Add(e, one)  g = Mul(a, f)",
    "tanh": """c = Pow(a, three)  d = Mul(c, small)  e = Add(a, d)  t = Tanh(e)  f = Add(t, one)
        g = Mul(a, f)""",
    "sigmoid": "e = Mul(a, steep)  f = Sigmoid(e)  g = Mul(a, f)",  # Its Exp overflows.
}


def between_products(activation, folder, name, level="graph", precision="fp16"):
    text = f"""(float[16,64] x) => (float[16,64] y) {CONSTANTS} {{
        p = MatMul(x, w)  a = Add(p, bias)  {activation}  y = MatMul(g, w) }}"""
    return operators(text, folder, name, level, precision=precision, w=(64, 64), bias=(64,))


def test_gelu_takes_tanh(level, tmp_path):
    ops = between_products(ACTIVATIONS["erf"], tmp_path, "gelu_by_tanh", level)
    assert "Tanh" in ops and "Erf" not in ops


@pytest.mark.parametrize("form", ACTIVATIONS)
def test_an_activation_is_rounded_once(form, level, tmp_path):
    ops = between_products(ACTIVATIONS[form], tmp_path, "widen_activations", level)
    assert ops[1:4] == ["MatMul", "Add", "Cast"] and ops[-3:] == ["Cast", "MatMul", "Cast"]
    reads = len(re.findall(r"\ba\b", ACTIVATIONS[form]))  # Each of them widens `a`.
    assert ops[3:-3].count("Cast") == reads and "Sigmoid" not in ops


def test_a_product_may_read_a_step_in_between(level, tmp_path):
    shared = "e = Erf(a)  f = Add(e, one)  h = Mul(a, f)  m = MatMul(e, w)  g = Add(h, m)"
    assert between_products(shared, tmp_path, "widen_activations", level)


@pytest.mark.parametrize(
    ("name", "node"), [("gelu_by_tanh", "Erf_e"), ("widen_activations", "Mul_g")]
)
def test_a_repair_still_finds_its_node(name, node, tmp_path):
    text = f"""(float[16,64] x) => (float[16,64] g) {CONSTANTS} {{
        a = MatMul(x, w)  {ACTIVATIONS["erf"]} }}"""
    workload, recipe, _ = request_for(with_weights(text, w=(64, 64)), tmp_path, precision="fp16")
    recipe = replace(recipe, enabled=(name,), repairs=(Repair("cut after", (node,)),))
    result = evaluate(workload, recipe, bench_for(workload, recipe, "graph"))
    assert result.has_passed and {name, "apply_repairs"} <= {*result.program.passes}


@pytest.mark.parametrize(
    "activation",
    ["s = Sigmoid(a)  g = Mul(a, s)", "e = Add(a, one)  f = Mul(e, a)  g = Mul(f, small)"],
    ids=["silu", "no curve"],
)
def test_a_cheap_activation_stays(activation, tmp_path):
    assert between_products(activation, tmp_path, "widen_activations") is None


@pytest.mark.parametrize("name", ["gelu_by_tanh", "widen_activations"])
def test_full_precision_stays(name, tmp_path):
    assert between_products(ACTIVATIONS["erf"], tmp_path, name, precision=None) is None

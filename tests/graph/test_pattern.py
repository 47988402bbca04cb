from pathlib import Path

import pytest

from tests.support import parse
from trtgraft.graph.io.tidy import tidy
from trtgraft.graph.pattern import either, match, maybe, op
from trtgraft.graph.surgery import Surgery

SWISH = op("Mul", "x", maybe("Cast", op("Sigmoid", "x", name="gate")))


def output_of(body):
    tidy(model := parse(f"(float[2] a, float[2] b) => (y) {{ {body} }}"))
    return Surgery(model, Path()).graph.outputs[0]


@pytest.mark.parametrize(
    "body",
    [
        "g = Sigmoid(a)  y = Mul(a, g)",
        "g = Sigmoid(a)  y = Mul(g, a)",
        "g = Sigmoid(a)  c = Cast<to = 1>(g)  y = Mul(c, a)",
        "i = Identity(a)  g = Sigmoid(i)  j = Identity(g)  y = Mul(a, j)",
    ],
)
def test_order_optional_nodes_and_identities_do_not_matter(body):
    found = match(SWISH, output_of(body))
    assert found["x"].name == "a" and found["gate"].outputs[0].name == "g"


@pytest.mark.parametrize(
    "body",
    [
        "g = Sigmoid(b)  y = Mul(a, g)",
        "g = Sigmoid(a)  y = Div(a, g)",
        "g = com.example.Sigmoid(a)  y = Mul(a, g)",
        "g = Sigmoid(a)  c = Cast<to = 1>(g)  d = Cast<to = 1>(c)  y = Mul(a, d)",
    ],
)
def test_near_misses_do_not_match(body):
    assert match(SWISH, output_of(body)) is None


def test_only_commutative_operators_swap_their_operands():
    pattern = op({"Add", "Sub"}, op("Neg", None), None)
    assert match(pattern, output_of("n = Neg(a)  y = Add(b, n)")) == {}
    assert match(pattern, output_of("n = Neg(a)  y = Sub(b, n)")) is None


def test_operands_are_counted_unless_the_pattern_leaves_them_open():
    y = output_of("y = Sum(a, b, a)")
    assert match(op("Sum", "x", None), y) is None
    assert match(op("Sum", "x", ...), y)["x"].name == "a"


def test_a_failed_check_backtracks_and_leaves_no_captures_behind():
    y = output_of("n = Neg(a)  m = Abs(b)  y = Add(n, m)")
    pattern = op("Add", either(op("Neg", "x", name="neg"), op("Abs", "x")), None)
    assert set(match(pattern, y)) == {"x", "neg"}
    assert set(match(pattern, y, lambda found: found["x"].name == "b")) == {"x"}
    assert match(pattern, y, x=y) is None

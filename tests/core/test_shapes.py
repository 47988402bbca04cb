from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtgraft.core.errors import InputError
from trtgraft.core.shapes import format_shape, parse_dims, parse_shapes


@pytest.mark.parametrize(
    "text",
    [
        "x:1x3x8,y:1x4",
        "x:1X3X8, y:1X4",
        "x:[1,3,8],y:[1, 4]",
        "x:[1,3,8] y:[1,4]",
        "'x':1x3x8,\"y\":(1,4)",
        ["x:1x3x8", "y:[1,4]"],
        {"x": [1, 3, 8], "y": "1x4"},
    ],
)
def test_spellings(text):
    assert parse_shapes(text, "--shapes") == {"x": (1, 3, 8), "y": (1, 4)}


def test_awkward_names_and_scalars():
    text = "input:0:1x2,'a:1,b':3,größe:scalar,s:[]"
    assert parse_shapes(text, "--shapes") == {
        "input:0": (1, 2),
        "a:1,b": (3,),
        "größe": (),
        "s": (),
    }


@pytest.mark.parametrize("text", ["x", "x:", "x:1x", "x:[1,2", "x:1.5", "x:1,x:2", {"x": [1.5]}])
def test_bad_shapes(text):
    with pytest.raises(InputError, match="--shapes"):
        parse_shapes(text, "--shapes")


@pytest.mark.parametrize(
    "text", [["b=2", "past + 1=1:4:9"], "b=2,past + 1=1:4:9", {"b": 2, "past + 1": (1, 4, 9)}]
)
def test_dims(text):
    assert parse_dims(text) == {"b": (2, 2, 2), "past + 1": (1, 4, 9)}


@pytest.mark.parametrize("text", ["n", "n=", "n=1:2", "n=5:4:9", "n=-1", "n=many", {"n": 1.5}])
def test_bad_dims(text):
    with pytest.raises(InputError, match="--dim"):
        parse_dims(text)


@settings(derandomize=True, deadline=None)
@given(st.text("xy:,[]01 '-", max_size=24))
def test_whatever_parses_survives_a_round_trip(text):
    with suppress(InputError):
        shapes = parse_shapes(text, "--shapes")
        assert parse_shapes({n: format_shape(s) for n, s in shapes.items()}, "--shapes") == shapes

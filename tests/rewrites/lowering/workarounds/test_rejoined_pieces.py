import pytest

from tests.support import lowered, prove

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] nine = {9},
    float unit = {1}>"""
SPLIT = "p, q = Split<axis = 1>(g)"
WHOLE = {
    "split": f"{SPLIT} y = Concat<axis = 1>(p, q)",
    "slices": """p = Slice(g, zero, one, one) q = Slice(g, one, nine, one)
        y = Concat<axis = 1>(p, q)""",
    "boxes scaled by 1": f"""{SPLIT} flat = Squeeze(p, one) scaled = Mul(unit, flat)
        column = Unsqueeze(scaled, one) y = Concat<axis = 1>(column, q)""",
}
OTHER = {
    "swapped": f"{SPLIT} y = Concat<axis = 1>(q, p)",
    "rolled": """p = Slice(g, one, nine, one) q = Slice(g, zero, one, one)
        y = Concat<axis = 1>(p, q)""",
    "interleaved": """p = Slice(g, zero, nine, one, two) q = Slice(g, one, nine, one, two)
        y = Concat<axis = 1>(p, q)""",
    "computed on": f"{SPLIT} r = Mul(p, q) y = Concat<axis = 1>(r, q)",
}


def model(nodes, dtype="float", first="Identity"):
    kind = f"{dtype}[5,2]"
    return f"({kind} x) => ({kind} g, {kind} y) {CONSTANTS} {{ g = {first}(x) {nodes} }}"


@pytest.mark.parametrize("name", WHOLE)
def test_pieces_that_are_joined_again_are_written(name, level, tmp_path):
    assert prove(model(WHOLE[name], first="Relu"), tmp_path, level).why("rejoined-pieces")


@pytest.mark.parametrize(("dtype", "first"), [("bool", "Not"), ("int64", "Abs"), ("uint8", "Abs")])
def test_pieces_of_other_types(dtype, first, level, tmp_path):
    assert prove(model(WHOLE["split"], dtype, first), tmp_path, level).why("rejoined-pieces")


@pytest.mark.parametrize("name", OTHER)
def test_any_other_concat_is_left_alone(name, tmp_path):
    assert "copy_rejoined_pieces" not in lowered(model(OTHER[name]), tmp_path).passes

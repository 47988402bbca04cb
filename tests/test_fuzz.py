"""Whatever the parsers are given, they answer with a value or with a refusal of ours."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.bad_models import calling, nested
from tests.support import parse
from trtgraft.core.errors import Error, InputError
from trtgraft.core.options import Keywords
from trtgraft.core.shapes import format_shape, parse_dims, parse_shapes
from trtgraft.graph.io.load import load_model
from trtgraft.graph.surgery import Surgery
from trtgraft.suite.file import read_suite

fuzzing = settings(
    derandomize=True, deadline=None, max_examples=400, suppress_health_check=[*HealthCheck]
)

PIECES = [
    *"xyX:,=[]()'\"*-. \n\t\0\u00d7\u0663é",
    "1",
    "08",
    "9" * 30,
    "scalar",
    "x:1x3",
    "n=1:2:3",
]
syntax = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
names = st.text(st.characters(exclude_characters="'\n"), min_size=1, max_size=8)
shapes = st.lists(st.integers(0, 10**9), max_size=4).map(tuple)
values = st.recursive(
    st.one_of(
        syntax, st.integers(), st.booleans(), st.floats(allow_nan=False, allow_infinity=False)
    ),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["x", "*", "", "snr", "top_k", "CumSum"]), inner, max_size=2
        )
    ),
    max_leaves=5,
)


@fuzzing
@given(syntax | values)
def test_shape_syntax(given):
    with suppress(InputError):
        for shape in parse_shapes(given, "--shapes").values():
            assert all(type(size) is int for size in shape)
    with suppress(InputError):
        for low, usual, high in parse_dims(given).values():
            assert 0 <= low <= usual <= high


@fuzzing
@given(st.dictionaries(names, shapes, max_size=3))
def test_any_quoted_name_and_shape_read_back(wanted):
    text = ",".join(f"'{name}':{format_shape(shape)}" for name, shape in wanted.items())
    assert parse_shapes(text, "--shapes") == wanted


def toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(f'{toml(k)} = {toml(v)}' for k, v in value.items())}}}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


tables = st.dictionaries(
    st.sampled_from([*Keywords.__annotations__, "path", "name", "output"]), values, max_size=2
)


@fuzzing
@given(defaults=tables, model=tables)
def test_suite_values(defaults, model, tmp_path):
    text = f"defaults = {toml(defaults)}\nmodel = {toml([{'path': 'm.onnx', **model}])}"
    (tmp_path / "suite.toml").write_text(text)
    with suppress(InputError):
        [entry] = read_suite(tmp_path / "suite.toml", {})
        assert entry.options.validate


@st.composite
def damaged(draw, *samples):
    data = bytearray(draw(st.sampled_from(samples)))
    random = draw(st.randoms(use_true_random=True))
    for _ in range(random.randint(1, 3)):
        place = random.randrange(len(data))
        data[place] = random.choice([random.randrange(256), data[place] ^ 1, *data[:20]])
    return bytes(data)


SUITE = b"""[defaults]\ndims = {n = "1:2:3"}\n[[model]]\npath = "m.onnx"\nshapes = "x:1x3"
[model.outputs."*"]\nsnr = 40\n"""
MODEL = """(float[n,4] x) => (float[n,4] y) <int64 axis = {1}> {
    w = Constant<value = float[2] {1, 2}>() v = Concat<axis = 0>(w, w)
    t = LeakyRelu<alpha = 0.5>(x) u = CumSum(t, axis) y = Mul(u, v) }"""


@fuzzing
@given(data=damaged(SUITE))
def test_suite_bytes(data, tmp_path):
    (tmp_path / "suite.toml").write_bytes(data)
    with suppress(InputError):
        assert len(read_suite(tmp_path / "suite.toml", {})) == 1


@fuzzing
@given(data=damaged(*(m.SerializeToString() for m in (parse(MODEL), nested(1), calling(2)))))
def test_model_bytes(data, tmp_path):
    (tmp_path / "m.onnx").write_bytes(data)
    with suppress(Error):
        model = load_model(tmp_path / "m.onnx", tmp_path)
        assert Surgery(model.proto, tmp_path).export().graph.output == model.proto.graph.output


def test_a_suite_that_nests_too_deeply(tmp_path):
    (tmp_path / "suite.toml").write_text(f"defaults = {'[' * 5000}{']' * 5000}")
    with pytest.raises(InputError, match="too deeply"):
        read_suite(tmp_path / "suite.toml", {})

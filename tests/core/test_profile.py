import shlex

import numpy as np
import pytest

from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.profile import resolve_profile

PAIR = [TensorSpec("ids", "int64", ("b", "t")), TensorSpec("mask", "int64", ("b", "t"))]


def resolve(inputs=PAIR, samples=(), shape_inputs=(), **options):
    profile = resolve_profile(inputs, shape_inputs, Options.parse(options), samples, "trtgraft")
    return {name: str(span) for name, span in profile.items()}


def batch(*shape):
    return {"ids": np.zeros(shape), "mask": np.zeros(shape)}


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"b": 2, "t": "1:8:64"}},
        {"min_shapes": "ids:2x1", "opt_shapes": "ids:2x8", "max_shapes": "ids:2x64"},
        {"min_shapes": "*:2x1", "shapes": "*:2x8", "max_shapes": "*:2x64"},
        {"samples": [batch(2, 64), batch(2, 1), batch(2, 8)]},
        {"samples": [batch(2, 5)], "dims": "t=1:8:64"},
    ],
)
def test_ways_to_one_profile(options):
    assert resolve(**options) == dict.fromkeys(("ids", "mask"), "2x1 : 2x8 : 2x64")


def test_a_shape_input_takes_values():
    inputs = [TensorSpec("s", "int64", (2,))]
    data = [{"s": np.array([3, 9])}, {"s": np.array([5, 4])}]
    assert resolve(inputs, data, {"s"}) == {"s": "3x4 : 5x9 : 5x9"}
    assert resolve(inputs, shapes="s:3x4") == {"s": "3x4"}
    assert resolve(inputs, shapes="s:2") == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"tt": 1}}, "Did you mean 't'"),
        ({"shapes": "idz:1x1"}, "Did you mean 'ids'"),
        ({"shapes": "ids:1x1x1,mask:1x1"}, r"takes \[b, t\]"),
        ({"shapes": "ids:1x2", "dims": "t=3"}, "one range"),
        ({"min_shapes": "ids:4x4", "max_shapes": "ids:2x2"}, "min <= opt <= max"),
        ({"shapes": "ids:1x2", "samples": [batch(1, 3)]}, "outside its range"),
    ],
)
def test_contradictions_are_named(options, message):
    with pytest.raises(InputError, match=message):
        resolve(**options)


def test_a_missing_range_offers_a_command_that_works():
    inputs = [TensorSpec("a", "float32", ("it's $n", 3)), TensorSpec("b:0", "float32", (None, 3))]
    with pytest.raises(InputError) as refusal:
        resolve(inputs)
    _, *words = shlex.split(str(refusal.value).splitlines()[-1])
    flags = {
        flag[2:].replace("-", "_"): value
        for flag, value in zip(words[::2], words[1::2], strict=True)
    }
    flags["dims"] = flags.pop("dim")
    assert resolve(inputs, **flags) == dict.fromkeys(("a", "b:0"), "1x3 : 8x3 : 64x3")


def decoder(mask_length):
    return [
        TensorSpec("ids", "int64", (1, "t")),
        TensorSpec("past", "float32", (1, "past_t", 2)),
        TensorSpec("mask", "int64", (1, mask_length)),
    ]


@pytest.mark.parametrize(
    ("name", "span"),
    [
        ("past_t + t", "1x1 : 1x12 : 1x48"),
        ("past_t + 1", "1x1 : 1x12 : 1x48"),
        ("total_t", "1x1 : 1x12 : 1x48"),
        ("2*t - 1", "1x1 : 1x7 : 1x31"),
        ("(t + 1)//2", "1x1 : 1x2 : 1x8"),
    ],
)
def test_a_name_that_is_a_formula_needs_no_range(name, span):
    assert resolve(decoder(name), dims="t=1:4:16,past_t=0:8:32")["mask"] == span
    assert resolve(decoder(name), dims={"t": 1, "past_t": 1, name: 5})["mask"] == "1x5"


@pytest.mark.parametrize("name", ["t ** t", "t // 0", "t.real", "len(t)", "9 - t", "t + other"])
def test_any_other_name_needs_a_range(name):
    with pytest.raises(InputError, match="No range is given for 'mask'"):
        resolve(decoder(name), dims="t=1:4:16,past_t=0:8:32")


@pytest.mark.parametrize("name", ["past_t + t", "width", None])
def test_a_prefill_and_a_step_give_corners_that_the_model_takes(name):
    samples = [
        {"ids": np.zeros((1, t)), "past": np.zeros((1, old, 2)), "mask": np.zeros((1, t + old))}
        for t, old in ((8, 0), (1, 20))
    ]
    assert resolve(decoder(name), samples)["mask"] == "1x1 : 1x28 : 1x28"

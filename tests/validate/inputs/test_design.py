"""The search for shapes, against rules that stand for what a model takes."""

import random
from itertools import pairwise

import pytest

from trtgraft.core.interface import TensorSpec
from trtgraft.core.shapes import CORNERS, ShapeRange
from trtgraft.validate.inputs.design import Design
from trtgraft.validate.inputs.dimensions import Space, describe


def search(takes, masks=(), caches=(), convolutions=0, **ranges):
    """Return all the points that would be checked, what was learnt, and how many runs it took."""
    specs = [TensorSpec(name, "float32", (name,)) for name in ranges]
    profile = {name: ShapeRange(*((size,) for size in span)) for name, span in ranges.items()}
    space, runs = Space(specs, profile, []), []
    known = [space.corner(corner) for corner in CORNERS]

    def accepts(point):
        runs.append(point)
        return takes(*point)

    design = Design(space, known, accepts, masks, caches)
    points = {*known, *design.shapes(convolutions)}
    assert all(space.holds(point) and takes(*point) for point in points)
    return points, describe(design.constraints, space), len(runs)


@pytest.mark.parametrize("seed", range(20))
def test_every_size_of_a_short_range_is_checked_in_few_runs(seed):
    draw, ranges = random.Random(seed), {}
    for name in "abcd"[: draw.randint(1, 4)]:
        low = draw.randint(1, 9)
        high = low + draw.choice([draw.randint(1, 15), draw.randint(16, 2000)])
        ranges[name] = (low, draw.randint(low, high), high)
    points, learnt, runs = search(lambda *sizes: True, **ranges)
    for sizes, (low, _, high) in zip(zip(*points, strict=True), ranges.values(), strict=True):
        if high - low < 16:
            assert set(sizes) == set(range(low, high + 1))
        else:
            assert any(size % 2 for size in sizes if low < size < high)
    assert not learnt and runs <= 28


def test_no_wide_stretch_of_a_range_is_left_out():
    sizes = sorted(size for (size,) in search(lambda n: True, n=(5, 24, 64))[0])
    assert max(b - a for a, b in pairwise(sizes)) <= 13


def test_gaps_are_filled_even_where_every_size_is_costly():
    points = search(lambda *sizes: True, nodes=(128, 192, 256), edges=(1000, 2000, 4000))[0]
    for sizes in map(sorted, zip(*points, strict=True)):
        assert max(b - a for a, b in pairwise(sizes)) <= (sizes[-1] - sizes[0]) / 4


def test_many_convolutions_thin_out_only_the_long_ranges():
    points = search(lambda n: True, convolutions=200, n=(1, 100, 1000))[0]
    assert len(points) == 3 + 2 and (513,) in points
    assert len(search(lambda n: True, convolutions=200, n=(1, 4, 9))[0]) == 9


def test_a_long_range_is_checked_around_powers_of_two():
    sizes = {size for (size,) in search(lambda n: True, n=(1, 100, 1000))[0]}
    assert 513 in sizes and any({2**k - 1, 2**k, 2**k + 1} <= sizes for k in range(2, 9))


def test_dimensions_move_independently():
    points = search(lambda q, k: True, q=(1, 4, 8), k=(1, 4, 8))[0]
    assert {(1, 8), (8, 1)} <= points
    assert any(1 < q < k for q, k in points) and any(1 < k < q for q, k in points)


def test_a_mask_stays_as_long_as_past_and_new_tokens_and_prefill_is_checked():
    ranges = {"new": (1, 8, 64), "past": (0, 16, 100), "mask": (1, 24, 164)}
    for hints in ({"masks": ["mask"]}, {}):
        takes = (lambda n, p, m: m >= n + p) if hints else (lambda n, p, m: m == n + p)
        points, learnt, _ = search(takes, caches=["past"], **hints, **ranges)
        assert learnt == ["mask = new + past"] and {(64, 0, 64), (1, 100, 101)} <= points


def test_sizes_that_only_broadcast_are_kept_equal():
    points, learnt, _ = search(lambda a, b: a == b or 1 in (a, b), a=(1, 2, 4), b=(1, 2, 4))
    assert points == {(n, n) for n in range(1, 5)} and learnt == ["b = a"]


@pytest.mark.parametrize("width", [(64, 256, 640), (96, 288, 672)])
def test_strides_are_learnt_and_do_not_tie_the_sizes(width):
    points, learnt, _ = search(lambda h, w: h % 16 == w % 16 == 0, h=(64, 256, 640), w=width)
    assert sorted(learnt) == ["h is a multiple of 16", "w is a multiple of 16"]
    assert any(h % 32 for h, _ in points) and any(h > w for h, w in points)


def test_one_odd_rejection_is_not_taken_for_a_stride():
    points, learnt, _ = search(lambda n: n != 513, n=(10, 100, 1000))
    assert not learnt and any(n % 2 for (n,) in points)

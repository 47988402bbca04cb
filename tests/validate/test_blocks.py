"""An output that is compared in many blocks gets the figures that it would get in one."""

from dataclasses import astuple

import numpy as np
import pytest

from trtgraft.core.output_limits import Limits
from trtgraft.validate import blocks
from trtgraft.validate.channels import Channels, relative_noise
from trtgraft.validate.compare import Tolerance, compare
from trtgraft.validate.metrics import measured


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (50,), (1, 9, 1), (3, 4, 5), (2, 20)])
def test_blocks_cover_each_value_once(shape, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_VALUES", 7)
    counts = np.zeros(shape, int)
    for block, size in blocks.over_blocks(lambda block: counts[block].size, shape):
        assert size == counts[block].size <= 7
        counts[block] += 1
    assert np.all(counts == 1)


@pytest.mark.parametrize("special", [0.5, np.nan, -np.inf, -1e9])
@pytest.mark.parametrize("shape", [(50,), (1, 30, 1), (3, 4, 5), (2, 20)])
def test_the_size_of_a_block_changes_no_figure(shape, special, monkeypatch):
    want = np.random.default_rng(0).standard_normal(shape, np.float32)
    got = want * np.float32(1.001)
    got.flat[17] = want.flat[17] = special

    def figures():
        result = compare("y", got, want, Tolerance(1e-2))
        close = measured(result, got, want, Limits())
        exact = (astuple(result), close.histogram, astuple(Channels.of(got, want)))
        return exact, (close.cosine, close.snr, relative_noise(got, want))

    exact, summed = figures()
    monkeypatch.setattr(blocks, "_MOST_VALUES", 7)
    np.testing.assert_equal(figures()[0], exact)
    assert figures()[1] == pytest.approx(summed, rel=1e-12)


def test_each_axis_has_its_channels_in_turn(monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_VALUES", 2)
    want = np.float32([[[1, -2, 3, 4]], [[-5, 0, 1, -1e9]]])
    channels = Channels.of(want + np.float32([0, 0.5, 0, np.nan]), want)
    assert channels.scales.tolist() == [4, 5, 5, 2, 3, 4]
    assert channels.errors.tolist() == [np.inf, 0.5, 0, 0.5, 0, np.inf]
    assert channels.solid.tolist() == [True, *[False] * 5]

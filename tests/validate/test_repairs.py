import numpy as np

from tests.support import parse, prove
from trtgraft.validate.oracle import Oracle


def test_the_reference_does_not_saturate_on_large_codes(tmp_path):
    text = """(uint8[1,2] x) => (int32[1,1] y) <int8[2,1] w = {127, 127}> {
        y = MatMulInteger(x, w) }"""
    feeds = {"x": np.uint8([[255, 255]])}
    assert prove(text, tmp_path, inputs=feeds).run(feeds)["y"].item() == 2 * 255 * 127


def test_the_reference_loses_no_update_of_a_scatter(tmp_path):
    text = """(float[4,64] x, int64[200000,1] i, float[200000,64] u) => (float[4,64] y) {
        y = ScatterND<reduction = "add">(x, i, u) }"""
    feeds = {"x": np.zeros((4, 64)), "i": np.zeros((200000, 1)), "u": np.ones((200000, 64))}
    assert (Oracle(parse(text), tmp_path).run(feeds)["y"][0] == 200000).all()

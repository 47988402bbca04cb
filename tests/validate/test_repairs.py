import numpy as np

from tests.support import prove


def test_the_reference_does_not_saturate_on_large_codes(tmp_path):
    text = """(uint8[1,2] x) => (int32[1,1] y) <int8[2,1] w = {127, 127}> {
        y = MatMulInteger(x, w) }"""
    feeds = {"x": np.uint8([[255, 255]])}
    assert prove(text, tmp_path, inputs=feeds).run(feeds)["y"].item() == 2 * 255 * 127

import numpy as np
import pytest

from tests.support import cli, save

MODEL = "(float[2] x) => (float[2] y) <float gain = {2}> { y = Mul(x, gain) }"
SUITE = """[[model]]
path = "model.onnx"
data_loader_script = "loader.py"
expected = "right.npy"
require = "build"
"""


@pytest.mark.builds
def test_a_suite_notices_changed_data_and_weights_though_its_engine_is_cached(tmp_path):
    def check(gain, x):
        save(MODEL.replace("{2}", f"{{{gain}}}"), tmp_path)
        (tmp_path / "loader.py").write_text(f"def load_data(): yield {{'x': {x}}}")
        return cli("check", tmp_path / "suite.toml", "--cache", tmp_path / "cache").returncode

    (tmp_path / "suite.toml").write_text(SUITE)
    np.save(tmp_path / "right.npy", [2.0, 4.0])
    assert [check(2, [1, 2]), check(2, [1, 3]), check(3, [1, 2])] == [0, 1, 1]

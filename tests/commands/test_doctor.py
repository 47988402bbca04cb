import os
import sys

from tests.support import cli


def test_doctor_says_when_no_engine_could_load_and_when_a_tensorrt_is_of_no_use(tmp_path):
    """cuda-core refuses to import beside a cuda-bindings of a release that it does not know."""
    (tmp_path / "sitecustomize.py").write_text(
        "import cuda.bindings\ncuda.bindings.__version__ = '11.8.0'"
    )
    (tmp_path / "tensorrt.py").write_text("__version__ = '8.6.1'")
    result = cli("doctor", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert result.returncode == 4
    assert "No engine can be loaded" in result.stderr and "pip install --upgrade" in result.stderr
    assert "TensorRT 8.6.1 is too old" in result.stdout + result.stderr

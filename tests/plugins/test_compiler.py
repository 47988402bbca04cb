import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.plugins import samples
from trtgraft_plugins import Cumulative, Fill, Kernel, LeakyRelu, PluginError

EVERY_VARIANT = [
    *((LeakyRelu(), dtype) for dtype in samples.FLOATS),
    *((Cumulative(0, op), dtype) for op in samples.OPERATIONS for dtype in samples.NUMBERS),
    *((Fill("constant", dtype), dtype) for dtype in ["bool", *samples.NUMBERS]),
    *((Fill("linspace", dtype), dtype) for dtype in samples.NUMBERS),
    *((Fill(op, dtype), dtype) for op in ("uniform", "normal") for dtype in samples.FLOATS),
]


def assert_compiles(plugin, dtype, architecture):
    for kernel in plugin.kernels([np.dtype(dtype)]):
        image = kernel.compile(architecture)
        assert image.startswith(b"\x7fELF")
        assert f".text.{kernel.name}\0".encode() in image


@pytest.mark.parametrize(("plugin", "dtype"), EVERY_VARIANT)
def test_every_kernel_compiles(plugin, dtype):
    assert_compiles(plugin, dtype, 90)


@pytest.mark.parametrize("architecture", [75, 120])
@pytest.mark.parametrize("plugin", [LeakyRelu(), Cumulative(), Fill("normal", "bfloat16")])
def test_the_oldest_and_newest_gpus_are_served(plugin, architecture):
    assert_compiles(plugin, "bfloat16", architecture)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("TRTGRAFT_KERNEL_CACHE", str(tmp_path / "cache"))
    (tmp_path / "value.cuh").write_text("constexpr int VALUE = 1;")
    source = tmp_path / "set.cu"
    source.write_text(
        '#include "value.cuh"\nextern "C" __global__ void set(int* y) { *y = VALUE; }'
    )
    return Kernel(source, "set")


def test_concurrent_writers_leave_one_entry_which_is_then_used(kernel, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        (image,) = set(pool.map(kernel.compile, [90] * 8))
    (entry,) = (tmp_path / "cache").iterdir()
    written = entry.stat()
    assert kernel.compile(90) == image
    assert (entry.stat().st_ino, entry.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


def test_a_damaged_entry_is_replaced(kernel, tmp_path):
    image = kernel.compile(90)
    (entry,) = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-10])
    assert kernel.compile(90) == image
    assert entry.read_bytes() == whole


def test_an_edited_header_is_compiled_again(kernel, tmp_path):
    before = kernel.compile(90)
    (tmp_path / "value.cuh").write_text("constexpr int VALUE = 2;")
    assert kernel.compile(90) != before


def test_a_cache_that_cannot_be_written_is_no_obstacle(kernel, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder should be")
    assert kernel.compile(90).startswith(b"\x7fELF")


@pytest.mark.gpu  # cuda.core asks the driver which PTX it can load
def test_a_gpu_newer_than_the_compiler_gets_ptx(kernel):
    assert b".entry set" in kernel.compile(990)


def test_a_compile_error_gives_the_line(kernel):
    kernel.source.write_text("\nnonsense")
    with pytest.raises(PluginError, match=r"set\.cu\(2\): error"):
        kernel.compile(90)


def test_importing_the_package_is_light():
    script = "import sys, trtgraft_plugins; print(*{name.split('.')[0] for name in sys.modules})"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    loaded = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert "trtgraft_plugins" in loaded.split()
    assert not {"cuda", "onnx", "tensorrt", "tensorrt_rtx", "trtgraft"} & set(loaded.split())

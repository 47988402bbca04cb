import signal

import pytest

from trtgraft.core.target import RTX
from trtgraft.trt.flavour import import_tensorrt
from trtgraft.trt.gpu import find_gpu


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _private_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTGRAFT_KERNEL_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


def pytest_report_header():
    return f"{import_tensorrt(RTX).target}; GPU: {find_gpu()}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and find_gpu() is None:
        pytest.skip("needs an NVIDIA GPU, and this machine has none")
    if item.get_closest_marker("no_gpu") and find_gpu() is not None:
        pytest.skip("is about machines without a GPU, and this one has one")


@pytest.fixture(
    params=[
        pytest.param("build", marks=[pytest.mark.builds, pytest.mark.no_gpu]),
        pytest.param("engine", marks=pytest.mark.gpu),
    ]
)
def level(request):
    """The furthest level that the machine reaches. Each includes `graph`."""
    return request.param

"""Find the GPU through the CUDA driver."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from cuda.bindings import driver

from trtgraft.core.errors import MachineError

CUDA_MAJOR: int = driver.CUDA_VERSION // 1000  # of the installed packages, not of the driver
DRIVER = "NVIDIA driver 580 or later"  # It serves CUDA 12 and 13.

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_NO_LIBRARY = "libcuda was not found"


@dataclass(frozen=True)
class Gpu:
    """The first visible GPU."""

    name: str
    capability: tuple[int, int]
    cuda_version: tuple[int, int]  # the newest that the driver serves

    def __str__(self) -> str:
        capability, cuda = (".".join(map(str, v)) for v in (self.capability, self.cuda_version))
        return f"{self.name}, compute capability {capability}, CUDA {cuda}"


def call(result: tuple[Any, ...]) -> Any:
    """Unpack the (status, value) of a CUDA driver call, and raise MachineError on failure."""
    if result[0] != _SUCCESS:
        raise MachineError(f"CUDA failed with {result[0].name}.", "`trtgraft doctor` may say why.")
    return result[1] if len(result) > 1 else None


@cache
def _start_driver() -> str | None:
    """Start the driver. Return None on success, and otherwise what went wrong."""
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return _NO_LIBRARY
    return None if status == _SUCCESS else str(status.name)


@cache
def find_gpu() -> Gpu | None:
    if _start_driver() is not None:
        return None
    device, attributes = call(driver.cuDeviceGet(0)), driver.CUdevice_attribute
    major, minor = (
        call(driver.cuDeviceGetAttribute(attribute, device))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    name = call(driver.cuDeviceGetName(128, device)).split(b"\0")[0].decode().strip()
    version = call(driver.cuDriverGetVersion())
    return Gpu(name, (major, minor), (version // 1000, version % 1000 // 10))


def driver_problem() -> str | None:
    """Explain why a GPU that the machine has cannot be used, or return None."""
    failure = _start_driver()
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    # Windows has no device files, but there only a machine with a GPU has the driver's library.
    present = any(Path("/dev").glob("nvidia[0-9]*")) or (os.name == "nt" and failure != _NO_LIBRARY)
    if failure in (None, "CUDA_ERROR_NO_DEVICE") or hidden or not present:
        return None
    return (
        f"This machine has an NVIDIA GPU, but its driver does not start ({failure}). "
        f"Check `nvidia-smi`, and install {DRIVER}; in Docker, add `--gpus all`."
    )


def require_gpu(purpose: str) -> Gpu:
    gpu = find_gpu()
    if gpu is None:
        raise MachineError(driver_problem() or f"{purpose} needs an NVIDIA GPU, and there is none.")
    return gpu

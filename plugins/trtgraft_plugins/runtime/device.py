"""The few calls of the CUDA driver that plugins need."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from trtgraft_plugins.runtime.errors import PluginError


def call(result: tuple[Any, ...]) -> Any:
    """Unpack the (status, value) of a CUDA driver call, and raise PluginError on failure."""
    if result[0]:
        raise PluginError(f"CUDA failed with {result[0].name}.")
    return result[1] if len(result) > 1 else None


def context_id() -> int:
    """Return the current CUDA context's id, which unlike its address is never reused."""
    try:
        status, identity = driver.cuCtxGetId(0)
    except RuntimeError as problem:
        raise PluginError("Running a plugin needs an NVIDIA GPU and its driver.") from problem
    if not status:
        return int(identity)
    # Do as the CUDA runtime does for a thread that has chosen no device.
    call(driver.cuInit(0))
    if not int(call(driver.cuCtxGetCurrent())):
        call(driver.cuCtxSetCurrent(call(driver.cuDevicePrimaryCtxRetain(0))))
    return int(call(driver.cuCtxGetId(call(driver.cuCtxGetCurrent()))))


def architecture() -> int:
    gpu, attributes = call(driver.cuCtxGetDevice()), driver.CUdevice_attribute
    major, minor = (
        call(driver.cuDeviceGetAttribute(attribute, gpu))
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    return int(10 * major + minor)


def load(image: bytes, name: str) -> Any:
    status, function = driver.cuModuleGetFunction(
        call(driver.cuModuleLoadData(image)), name.encode()
    )
    if status == driver.CUresult.CUDA_ERROR_NOT_FOUND:
        raise PluginError(f'There is no kernel {name}. Is it declared extern "C"?')
    call((status,))
    # Left lazy, the driver could load it, and so synchronise, at the first launch.
    call(driver.cuFuncLoad(function))
    return function


def launch(function: Any, blocks: int, threads: int, stream: int, arguments: Sequence[Any]) -> None:
    table = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    grid = (blocks, 1, 1, threads, 1, 1)
    call(driver.cuLaunchKernel(function, *grid, 0, stream, ctypes.addressof(table), 0))


def clear(address: int, size: int, stream: int) -> None:
    call(driver.cuMemsetD8Async(address, 0, size, stream))

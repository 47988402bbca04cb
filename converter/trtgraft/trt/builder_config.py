"""Set the user's options on a builder's configuration, or say that this TensorRT lacks one."""

from typing import Any

from trtgraft.core.build_options import BuildOptions
from trtgraft.core.errors import InputError
from trtgraft.core.target import RTX, STANDARD
from trtgraft.trt.flavour import TensorRT
from trtgraft.trt.gpu import find_gpu

# RTX would ignore two of its three, and its wheel lacks the lean runtime that the other needs.
_LACKING = {
    RTX: {
        "hardware_compatibility": "Its plans serve many GPUs; compute_capabilities picks them.",
        "version_compatible": "Convert again for each release.",
        "timing_cache": "It times no kernels as it builds; --cache keeps those that it compiles.",
    },
    STANDARD: {"compute_capabilities": "It builds for this GPU; try hardware_compatibility."},
}
_TURING = 75


def check_build_options(trt: TensorRT, options: BuildOptions) -> None:
    for name, remedy in _LACKING[trt.target.flavour].items():
        if name in options.given:
            raise InputError(f"{trt.target} has no builder option {name}.", remedy)
    for number in options.compute_capabilities:
        known = [name[2:] for name in trt.api.ComputeCapability.__members__ if name[:2] == "SM"]
        if str(number) not in known:
            raise InputError(
                f"{trt.target} has no target for compute capability {number}.",
                f"Choose from: {', '.join(known)}. Or name none, for Ampere and all later GPUs.",
            )


def configure(trt: TensorRT, config: Any, options: BuildOptions) -> None:
    api = trt.api
    for pool, size in (
        (api.MemoryPoolType.WORKSPACE, options.workspace),
        (api.MemoryPoolType.TACTIC_DRAM, options.tactic_dram),
        (api.MemoryPoolType.TACTIC_SHARED_MEMORY, options.tactic_shared_memory),
    ):
        if size is not None:
            config.set_memory_pool_limit(pool, size)
            if config.get_memory_pool_limit(pool) != size:
                raise InputError(
                    f"TensorRT rejects {size} bytes for {pool.name}: {trt.take_errors()}."
                )
    for flag, is_set in (
        (api.BuilderFlag.SPARSE_WEIGHTS, options.sparsity),
        (api.BuilderFlag.WEIGHT_STREAMING, options.weight_streaming),
        (api.BuilderFlag.VERSION_COMPATIBLE, options.version_compatible),
        # A plan that holds a runtime holds code for the host, which no loader of ours will run.
        (api.BuilderFlag.EXCLUDE_LEAN_RUNTIME, options.version_compatible),
    ):
        if is_set:
            config.set_flag(flag)
    if options.optimization_level is not None:
        config.builder_optimization_level = options.optimization_level
    if options.aux_streams is not None:
        config.max_aux_streams = options.aux_streams
    if level := options.hardware_compatibility:
        name = "AMPERE_PLUS" if level == "ampere+" else "SAME_COMPUTE_CAPABILITY"
        config.hardware_compatibility_level = getattr(api.HardwareCompatibilityLevel, name)
    if trt.target.flavour == RTX and (targets := options.compute_capabilities or _turing()):
        config.num_compute_capabilities = len(targets)
        for index, number in enumerate(targets):
            config.set_compute_capability(getattr(api.ComputeCapability, f"SM{number}"), index)


def _turing() -> tuple[int, ...]:
    """RTX builds for Ampere and later by default, so it must be told of a Turing GPU."""
    gpu = find_gpu()
    return (_TURING,) if gpu and gpu.capability == divmod(_TURING, 10) else ()

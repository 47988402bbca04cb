"""cuda.core, which every run needs. It refuses to load beside a cuda-bindings that is too old."""

from cuda import bindings

from trtgraft.core.errors import MachineError, first_line

__all__ = ["Device", "StridedMemoryView"]

try:
    from cuda.core import Device
    from cuda.core.utils import StridedMemoryView
except (ImportError, OSError) as problem:
    raise MachineError(
        f"No engine can be loaded, because cuda-core does not import: {first_line(problem)}.",
        "Run: pip install --upgrade cuda-core "
        f"'cuda-bindings=={bindings.__version__.partition('.')[0]}.*'",
    ) from None

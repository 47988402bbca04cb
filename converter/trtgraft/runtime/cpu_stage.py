"""The stage that runs a node on the CPU, between two engines."""

import numpy as np

from trtgraft.runtime.tensors import Tensors
from trtgraft.trt.cpu_node import CpuNode


class CpuStage(CpuNode):
    """A stage that copies its inputs to the host, and runs its node there."""

    def bind(self, tensors: Tensors) -> bool:
        return False

    def enqueue(self, tensors: Tensors) -> None:
        for name, result in self.run({name: tensors.on_host(name) for name in self.inputs}).items():
            if isinstance(result, np.ndarray) and result.dtype != object:
                tensors.feed(name, np.asarray(result, order="C"))
            else:
                tensors.objects[name] = result

    def can_be_captured(self) -> bool:
        return False

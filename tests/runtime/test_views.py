"""Views are made in the same way of tensors in host memory, so these tests need no GPU."""

from types import SimpleNamespace

import numpy as np
import pytest

from trtgraft.runtime.views import is_on_gpu, view_of_dlpack

NO_STREAM = -1


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
def test_a_view_has_the_tensors_type_and_hands_it_on(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[0.5, -2, 3]]).to(getattr(torch, name)).requires_grad_()
    view = view_of_dlpack(tensor, NO_STREAM)
    assert (view.dtype.name, view.shape, view.ptr) == (name, (1, 3), tensor.data_ptr())
    for again in (torch.from_dlpack(view), torch.from_dlpack(view.__dlpack__())):
        assert (again.dtype, again.float().tolist()) == (tensor.dtype, [[0.5, -2, 3]])


def test_the_cuda_array_interface_marks_a_tensor_as_on_the_gpu():
    assert is_on_gpu(SimpleNamespace(__cuda_array_interface__={}))
    assert not is_on_gpu(np.ones(2)) and not is_on_gpu([1, 2])

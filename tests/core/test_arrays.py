import numpy as np
import pytest

from trtgraft.core.arrays import conform
from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec

VALUES = [[0.5, -2.0], [3.0, 0.0]]


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_torch_tensor_of_any_float_type_is_read_even_if_it_requires_grad(name):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(VALUES).to(getattr(torch, name)).T
    for given in (tensor, tensor.clone().requires_grad_()):
        for wanted in (name, "float32"):
            array = conform(given, TensorSpec("x", wanted, (2, 2)))
            assert (array.dtype.name, array.T.astype(float).tolist()) == (wanted, VALUES)


def test_a_tensor_that_has_only_dlpack_is_read():
    class Tensor:
        __dlpack__ = np.array(VALUES).__dlpack__

    assert conform(Tensor(), TensorSpec("x", "float32", (2, 2))).tolist() == VALUES


def test_a_tensor_that_cannot_be_read_is_named():
    torch = pytest.importorskip("torch")
    for tensor in (torch.eye(2).to_sparse(), torch.empty(2, 2, device="meta")):
        with pytest.raises(InputError, match="'x' is not an array"):
            conform(tensor, TensorSpec("x", "float32", (2, 2)))

"""The plugin that docs/plugins.md shows. test_engines.py builds an engine with it."""

from pathlib import Path

import numpy as np
import pytest

from tests.plugins.device import assert_matches
from tests.plugins.example.twice import Twice
from trtgraft_plugins import find

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["twice.py", "twice.cu"])
def test_the_docs_show_this_very_code(name):
    assert (HERE / "example" / name).read_text() in (HERE / "../../docs/plugins.md").read_text()


def test_it_is_found_by_op_type_and_compiles():
    (kernel,) = find("Twice").from_attributes({"gain": 3}).kernels([np.dtype(np.float16)])
    assert b"twice" in kernel.compile(90)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_it_runs(dtype):
    assert_matches(Twice(0.3), np.arange(-600, 600).reshape(3, 400).astype(dtype))

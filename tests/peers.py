"""Find what `make test` installs beside the environment: Triton, and other TensorRTs' bindings."""

import os
import sys
from pathlib import Path

import pytest


def peer(name):
    folder = Path(os.environ.get("TRTGRAFT_TEST_PEERS") or Path(sys.prefix, "peers"), name)
    if not folder.is_dir():
        pytest.skip(f"needs {folder}, which `make test` installs where it has a wheel")
    return folder

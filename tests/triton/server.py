"""Run the real Triton server of NVIDIA's `nvidia-pytriton` wheel, and talk to it over HTTP."""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.peers import peer

VERSION = sysconfig.get_python_version()
TYPES = {
    np.dtype(name): name.replace("float", "fp").upper()
    for name in ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
}


class RequestError(Exception):
    """Triton answered with an error."""


class Client:
    def __init__(self, port):
        self.port = port

    def ask(self, path, body=None, headers=()):
        """Return the JSON of an answer, and the bytes that follow it."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request("GET" if body is None else "POST", path, body, dict(headers))
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise RequestError(data.decode())
        length = int(response.getheader("Inference-Header-Content-Length", len(data)))
        return json.loads(data[:length] or "{}"), data[length:]

    def infer(self, model, **feeds):
        inputs = [
            {"name": name, "shape": x.shape, "datatype": TYPES[x.dtype]}
            | {"parameters": {"binary_data_size": x.nbytes}}
            for name, x in feeds.items()
        ]
        header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body = b"".join([header, *(x.tobytes() for x in feeds.values())])
        lengths = {"Inference-Header-Content-Length": len(header)}
        answer, data = self.ask(f"/v2/models/{model}/infer", body, lengths)
        dtypes, outputs = {name: dtype for dtype, name in TYPES.items()}, {}
        for y in answer["outputs"]:
            size = y.get("parameters", {}).get("binary_data_size", 0)
            outputs[y["name"]] = np.frombuffer(data[:size], dtypes[y["datatype"]]).reshape(
                y["shape"]
            )
            data = data[size:]
        return outputs


@contextmanager
def serving(repository, folder):
    """Yield a client, once the server has tried to load every model."""
    wheel = peer("triton")
    home, backend = wheel / "pytriton" / "tritonserver", folder / "backends" / "python"
    if not (stub := home / "python_backend_stubs" / VERSION).is_dir():
        pytest.skip(f"Triton's wheel has no backend for Python {VERSION}")
    for part in (home / "backends" / "python", stub):
        shutil.copytree(part, backend, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        client = Client(free.getsockname()[1])
    flags = {
        "model-repository": repository,
        "backend-directory": backend.parent,
        "http-address": "127.0.0.1",
        "http-port": client.port,
        "exit-on-error": "false",
        "pinned-memory-pool-byte-size": 0,
        **{f"allow-{service}": "false" for service in ("grpc", "metrics")},
    }
    command = [home / "bin" / "tritonserver", *(f"--{n}={value}" for n, value in flags.items())]
    environment = _environment(wheel, folder / "python")
    with (folder / "server.log").open("w+", encoding="utf-8", errors="replace") as log:
        server = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
        try:
            while not _answers(client):
                assert server.poll() is None, "Triton stopped"
                time.sleep(0.1)
            yield client
        finally:
            _stop(server)
            log.seek(0)
            print(log.read())


def _answers(client):
    with suppress(ConnectionError, RequestError):
        return client.ask("/v2")


def _stop(server):
    """Let it stop by itself, since it then frees its shared memory."""
    with suppress(psutil.NoSuchProcess):
        family = [server, *server.children(recursive=True)]
        server.terminate()
        with suppress(psutil.TimeoutExpired):
            server.wait(20)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _environment(wheel, folder):
    """The backend ignores PYTHONPATH, and embeds the first `python3` on PATH. Make one that has
    this Python's packages. If this Python has no shared library, TRTGRAFT_TEST_PYTHON_HOME names
    one that has.
    """
    python = Path(os.environ.get("TRTGRAFT_TEST_PYTHON_HOME") or sys.base_prefix)
    libraries = [wheel / "nvidia_pytriton.libs", python / "lib", os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {
        "PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, libraries))),
    }
    environment.pop("ORT_DISABLE_TELEMETRY", None)  # model.py must see to that by itself.
    command = [python / "bin" / f"python{VERSION}", "-m", "venv", "--without-pip", folder]
    subprocess.run(command, env=environment, check=True)
    packages = "".join(f"{Path(path).absolute()}\n" for path in sys.path)
    (folder / "lib" / f"python{VERSION}" / "site-packages" / "ours.pth").write_text(packages)
    return environment

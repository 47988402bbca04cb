import os
import subprocess
import sys

import pytest

from tests.support import save

# A plugin module runs in the worker, where it sees what ONNX Runtime saw.
SPY = """import os, pathlib
pathlib.Path(__file__).with_name("seen").write_text(os.environ["ORT_DISABLE_TELEMETRY"])"""


def run(script, *arguments, **chosen):
    others = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", f"import os, sys, trtgraft; {script}", *arguments]
    return subprocess.check_output(command, env=others | chosen, text=True)


def test_it_is_off_in_the_workers_of_the_python_api(tmp_path):
    (spy := tmp_path / "spy.py").write_text(SPY)
    model = save("(float[2] x) => (float[2] y) { y = Neg(x) }", tmp_path)
    run("trtgraft.rewrite(sys.argv[1], plugins=sys.argv[2], validate=False)", model, spy)
    assert (tmp_path / "seen").read_text() == "1"


@pytest.mark.parametrize("value", ["0", ""])
def test_the_users_own_setting_stays(value):
    script = "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    assert run(script, ORT_DISABLE_TELEMETRY=value) == f"{value} False\n"

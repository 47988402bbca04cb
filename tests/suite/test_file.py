import shlex

import pytest

from trtgraft.core.errors import InputError
from trtgraft.core.options import Options
from trtgraft.core.output_limits import Limits
from trtgraft.report.diagnose_hint import flags_of
from trtgraft.suite.file import read_suite

SUITE = """
[defaults]
rtol = 1e-3
dims = { batch = "1:2:4" }
outputs."*".snr = 30

[[model]]
path = "modèles/a b.onnx"
inputs = ["data/x.npz"]
plugins = ["mine.py", "a.module"]
dims = { seq = [1, 8, 64] }
outputs.y = { cosine = 0.99 }

[[model]]
path = "modèles/a b.onnx"
dims = {}
shapes = "x:1x3x224x224"
require = "build"
"""


def read(folder, text, encoding="utf-8", **overrides):
    (folder / "suite.toml").write_bytes(text.encode(encoding))
    return read_suite(folder / "suite.toml", overrides)


def test_defaults_merge_and_paths_are_relative_to_the_file(tmp_path):
    first, second = read(tmp_path, SUITE)
    assert (first.name, second.name) == ("modèles/a b.onnx", "modèles/a b.onnx #2")
    assert first.model == tmp_path / "modèles" / "a b.onnx"
    assert first.options.inputs == (str(tmp_path / "data" / "x.npz"),)
    assert first.options.plugins == (str(tmp_path / "mine.py"), "a.module")
    assert first.options.dims == {"batch?": (1, 2, 4), "seq": (1, 8, 64)}
    assert first.options.tolerances.limits_for("y") == Limits(rtol=1e-3, cosine=0.99, snr=30)
    assert (second.options.dims, second.options.shapes) == ({}, {"x": (1, 3, 224, 224)})
    assert (first.options.require, second.options.require) == ("engine", "build")


def test_the_command_line_comes_before_the_file(tmp_path):
    assert {e.options.require for e in read(tmp_path, SUITE, require="graph")} == {"graph"}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = SUITE.replace("\n", "\r\n").replace("1x3x224x224", "1X3X224X224")
    text = text.replace('"data/x.npz"', "'data\\x.npz'")
    assert read(tmp_path, text, "utf-8-sig") == read(tmp_path, SUITE)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(tmp_path, text, "utf-16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no model"),
        ("[[model]]\npath =\xa0'a'", "line 2.*\n  path =\xa0'a'"),
        ("[[models]]\npath = 'a'", "Did you mean 'model'"),
        ("[model]\npath = 'a'", "double brackets"),
        ("rtol = 1\n[[model]]\npath = 'a'", r"Put it under \[defaults\]"),
        ("[defaults]\nprecison = 'fp32'\n[[model]]\npath = 'a'", "Did you mean 'precision'"),
        ("[[model]]\npath = 'a'\n[[model]]\npth = 'b'", r"\]\] 2 .*Did you mean 'path'"),
        ("[[model]]\nname = 'a'", "needs its path"),
        ("[[model]]\npath = 'a'\ncosine = 0.9", r"model\.outputs\.NAME"),
        ("[[model]]\npath = 'a'\n[model.outputs.a.b]\nsnr = 3", "in quotes"),
        ("[[model]]\npath = 'a'\nrtol = '1e-3'", "finite number"),
        ("[[model]]\npath = 'a'\natol = true", "finite number"),
        ("[[model]]\npath = 'a'\nvalidate = false", "check nothing"),
        ('[[model]]\npath = "models\\test.onnx"', "Write paths with /"),
        ('[[model]]\npath = "models\\a.onnx"', "line 2.*Write paths with /"),
        ("[[model]]\npath = 'a'\n[[model]]\npath = 'b'\nname = 'a'", "2 models named 'a'"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_the_hint_for_diagnose_keeps_the_options():
    options = {"dims": "n=1:2:3", "shapes": {"a b": [1, 2]}, "outputs": "y:0:snr=9", "rtol": 0}
    assert shlex.join(flags_of(Options.parse(options))) == (
        "--dim=n=1:2:3 '--shapes=a b:1x2' --limit=y:0:snr=9.0 --rtol=0.0"
    )

import onnx
import pytest

from tests.bad_models import NEG, weighted
from tests.support import cli, save
from trtgraft.core.errors import InputError
from trtgraft.suite.file import read_suite
from trtgraft.suite.run import check_outputs

FIRST = """[[model]]
path = "big.onnx"
inputs = "samples"
plugins = "mine.py"
replay = "old.engine"
output = "big.engine"
save_onnx = "saved.onnx"
"""
READ = ["big.onnx", "w.data", "samples/a.npz", "mine.py", "old.engine.json"]
WRITTEN = ["big.engine", "big.engine.json", "saved.onnx", "saved.onnx.data"]


@pytest.fixture
def suite(tmp_path):
    onnx.save(weighted(), tmp_path / "big.onnx", save_as_external_data=True, location="w.data")
    save(NEG, tmp_path)
    (tmp_path / "samples").mkdir()
    for name in READ[2:]:
        (tmp_path / name).touch()

    def with_second_model(line):
        (path := tmp_path / "s.toml").write_text(f"{FIRST}[[model]]\npath = 'model.onnx'\n{line}")
        return path

    return with_second_model


@pytest.mark.parametrize("key", ["output", "save_onnx", "report"])
@pytest.mark.parametrize("victim", READ + WRITTEN)
def test_one_model_overwrites_nothing_of_another(key, victim, suite):
    with pytest.raises(InputError, match="would overwrite"):
        check_outputs(read_suite(suite(f"{key} = '{victim}'"), {}), [], [])


def test_nor_with_a_file_that_it_writes_beside_the_one_named(suite):
    with pytest.raises(InputError, match=r"w\.data would overwrite an input"):
        check_outputs(read_suite(suite("save_onnx = 'w'"), {}), [], [])


def test_a_model_may_replay_the_engine_that_it_replaces(suite):
    check_outputs(read_suite(suite("output = 'a.engine'\nreplay = 'a.engine.json'"), {}), [], [])


def test_the_weights_of_a_model_that_is_damaged_and_left_out_are_spared_too(suite, tmp_path):
    (tmp_path / "w.data").write_text("cut short")
    result = cli("check", suite("output = 'w.data'"), "--only", "model.onnx", "--require", "build")
    assert (result.returncode, (tmp_path / "w.data").read_text()) == (2, "cut short")

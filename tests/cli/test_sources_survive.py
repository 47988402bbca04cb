import numpy as np
import onnx
import pytest

from tests.support import cli, parse


@pytest.fixture
def folder(tmp_path):
    model = parse("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    (tmp_path / "data").mkdir()
    np.savez(tmp_path / "data" / "a.npz", x=np.ones(4))
    (tmp_path / "mine.py").write_text("TRTGRAFT_REWRITES = {}")
    (tmp_path / "s.toml").write_text(
        '[defaults]\ndims = { batch = "1:2:4" }\n[[model]]\npath = "m.onnx"'
    )
    return tmp_path


@pytest.mark.parametrize("victim", ["w", "data/a.npz", "mine.py"])
def test_a_report_overwrites_nothing_that_the_job_reads(victim, folder):
    before = (folder / victim).read_bytes()
    flags = ("--inputs", folder / "data", "--plugins", folder / "mine.py")
    result = cli("convert", folder / "m.onnx", *flags, "--report", folder / victim)
    assert result.returncode == 2 and (folder / victim).read_bytes() == before


def test_nor_does_a_suites(folder):
    before = (folder / "w").read_bytes()
    result = cli("check", folder / "s.toml", "--require", "build", "--junit", folder / "w")
    assert result.returncode == 2 and (folder / "w").read_bytes() == before


@pytest.mark.builds
def test_a_default_dimension_spares_a_model_that_lacks_it(folder):
    assert cli("check", folder / "s.toml", "--require", "build", "--no-cache").returncode == 0


@pytest.mark.builds
def test_a_failed_run_names_the_saved_graph_that_it_replaced(folder):
    wrong = '<domain: "t", opset_import: ["" : 17]> f (a, b) => (y) { y = Sub(a, b) }'
    (folder / "mine.py").write_text(
        "import onnx\n"
        f"TRTGRAFT_REWRITES = {{'Add': lambda n: onnx.parser.parse_function({wrong!r})}}"
    )
    (saved := folder / "saved.onnx").write_text("before")
    flags = ("--plugins", folder / "mine.py", "--save-onnx", saved, "--require", "build")
    result = cli("convert", folder / "m.onnx", *flags)
    assert result.returncode == 1 and "nothing written" not in result.stdout
    assert "saved.onnx now holds the graph of this failed run" in result.stdout

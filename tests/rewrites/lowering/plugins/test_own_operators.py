"""Operators of the user's own, from the docs' examples to what goes wrong with them."""

import json
from pathlib import Path

import pytest

import trtgraft
from tests.docs.pages import ROOT, examples_of
from tests.support import cli, parse, save

HEADER = '<ir_version: 8, opset_import: ["" : 17, "my" : 1]> g '
SQUARED = HEADER + "(float[8,8] x) => (float[8,8] y) { p = MatMul(x, x)  y = my.SquaredRelu(p) }"
TWICE = HEADER + "(float[8] x) => (float[16] y) { y = my.Twice%s(x) }"
BY_RULE = 'TRTGRAFT_REWRITES = {"my.Twice": lambda node: Twice(2.0)}'
[RULES] = (e.text for e in examples_of(ROOT / "docs/plugins.md") if "SQUARED_RELU" in e.text)


def converted(folder, model, module, *flags):
    (path := folder / "rules.py").write_text(module)
    return cli("convert", save(model, folder), "--plugins", path, *flags)


def twice_module(folder, kernel=lambda source: source):
    example = Path(ROOT, "tests/plugins/example")
    (folder / "twice.cu").write_text(kernel((example / "twice.cu").read_text()))
    return (example / "twice.py").read_text()


def test_an_inlined_rule_takes_the_precision_and_is_not_needed_again(level, tmp_path):
    (path := tmp_path / "rules.py").write_text(RULES)
    plan, options = tmp_path / "m.engine", {"precision": "fp16", "latency": False}
    report = trtgraft.convert(parse(SQUARED), plan, plugins=path, require=level, **options)
    assert report.passed and not report.types.kept
    assert report.details["engine"].startswith("a plain engine")
    assert "rules.py" not in report.details["engine"]
    assert cli("export-triton", plan, "-o", tmp_path / "repository").returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("my.SquaredRelu", "SquaredRelu", "Did you mean 'my.SquaredRelu'"),
        ("my.SquaredRelu", "my.SquareRelu", "Did you mean 'my.SquaredRelu'"),
        ("TRTGRAFT_REWRITES", "TRTGRAFT_REWRITE", "must be called TRTGRAFT_REWRITES"),
        ("node: SQUARED_RELU", "node: node.attribute[0]", "rules.py:7: TRTGRAFT_REWRITES"),
    ],
)
def test_a_slip_in_the_module_is_named(old, new, message, tmp_path):
    done = converted(tmp_path, SQUARED, RULES.replace(old, new))
    assert done.returncode == 2 and message in done.stderr


def test_an_unknown_operator_points_to_plugins(tmp_path):
    done = cli("convert", save(SQUARED, tmp_path))
    assert done.returncode == 3 and "--plugins" in done.stderr


def test_a_cuda_plugin_serves_an_operator(level, tmp_path):
    module = twice_module(tmp_path) + BY_RULE
    done = converted(tmp_path, TWICE % "", module, "--require", level)
    assert done.returncode == 0 and "with the plugins Twice" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda source: "This is not CUDA.", "twice.cu does not compile"),
        (lambda source: source.replace('extern "C" ', ""), 'no extern "C" kernel twice'),
    ],
    ids=["prose", "mangled"],
)
def test_a_broken_kernel_stops_the_conversion(kernel, message, tmp_path):
    module = twice_module(tmp_path, kernel) + BY_RULE
    done = converted(tmp_path, TWICE % "", module)
    assert done.returncode == 2 and message in done.stderr


def test_a_slip_in_a_shape_rule_shows_its_line(tmp_path):
    module = twice_module(tmp_path).replace("2 * last", "2 * lats")
    done = converted(tmp_path, TWICE % "", module + BY_RULE)
    assert done.returncode == 2 and "rules.py:" in done.stderr and "2 * lats" in done.stderr


def test_a_plugin_that_is_found_by_name_is_listed(level, tmp_path):
    model = TWICE % '<plugin_namespace = "example">'
    done = converted(tmp_path, model, twice_module(tmp_path), "--require", level)
    assert done.returncode == 0 and "an engine with the plugins Twice" in done.stdout, done.stderr
    assert json.loads((tmp_path / "model.engine.json").read_text())["plugins"] == ["Twice"]

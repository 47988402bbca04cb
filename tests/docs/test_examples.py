"""Every command and Python snippet in the docs is run, in its page's order, or is listed here.

With no GPU, one that needs it must get as far as saying so.
"""

import argparse
import importlib.util
import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
import typer

from tests.docs import stand_ins
from tests.docs.pages import PAGES, ROOT, Example, examples_in, examples_of, name_of
from trtgraft.cli import app
from trtgraft.core.build_options import TRTEXEC_FLAGS, TRTEXEC_SWITCHES
from trtgraft.trt.gpu import find_gpu

# By how the command starts: why it is not run here, and what covers it.
NOT_RUN = {
    r"pip install": "it changes the environment; tests/test_install.py installs a copy",
    r"pip check$": "the page describes what it prints in a CUDA 12 install",
    r"make |\.ci/run|pytest tests": "these run the tests; .ci/run runs them, and see below",
    r"python (-m benchmarks\.|benchmarks/)": "minutes long, and most need a GPU; see below",
    r"python models/(minilm|piper|kokoro|export)\.py": "big downloads, or PyTorch; see below",
    r"optimum-cli |python (examples/|-m examples\.)": "big downloads; see tests/test_generate.py",
    r"trtgraft convert (smol|whisper)/": "those downloads; the tests convert small decoders",
    r"polygraphy convert$": "the name of a row; benchmarks/wall_time.py runs it",
    r"tritonserver ": "it needs a GPU and never ends; tests/triton/test_server.py runs one",
    r"compute-sanitizer ": "needs the CUDA toolkit and a GPU; tests/plugins runs those kernels",
}
PLACEHOLDERS = {"COMMAND": "convert", "MODEL": "model.onnx", "ENGINE": "model.engine"}
OPTIONAL_MODULES = ("torch", "transformers")

COMMANDS = sorted({e.text for page in PAGES for e in examples_of(page) if e.language == "sh"})
SUBCOMMANDS = typer.main.get_command(app).commands

# After a snippet, call the tests that it defines, and exit as the command line would.
SNIPPET_RUNNER = """
import sys, runpy
try:
    names = runpy.run_path("snippet.py", globals())
    [test() for name, test in names.items() if name.startswith("test_")]
except Exception as problem:
    if "needs an NVIDIA GPU" not in str(problem):
        raise
    print(problem, file=sys.stderr)
    sys.exit(4)
"""


def is_run(example):
    if example.language == "sh":
        return not any(re.match(start, example.text) for start in NOT_RUN)
    return example.language == "python"


def needs_gpu(example):
    if example.language == "python":
        return bool(re.search(r"trtgraft\.load\(|backend\.|assert_converts\(|cuda\"", example.text))
    by_default = re.match(r"trtgraft (run|bench|check|validate|tune) [^-]", example.text)
    required = re.search(r"--require[ =](\w+)", example.text)
    return required[1] == "engine" if required else bool(by_default)


def lacks_a_module(source):
    imported = re.findall(r"^(?:import|from) (\w+)", source, re.MULTILINE)
    return any(n in OPTIONAL_MODULES and not importlib.util.find_spec(n) for n in imported)


def spelled_out(command):
    """A command that is only named, with nothing to work on, is asked for its help."""
    command = re.sub(r"\b[A-Z]+\b", lambda word: PLACEHOLDERS.get(word[0], word[0]), command)
    only_named = re.fullmatch(r"(python -m )?trtgraft( (?!doctor)[a-z-]+( --\S+)*)?", command)
    return f"{command} --help" if only_named else command


class Reader:
    """Follows a page at a shell, in a folder of stand-ins."""

    def __init__(self, folder):
        self.folder = folder
        stand_ins.fill(folder)
        (tools := folder / "bin").mkdir()
        for name, arguments in (("python", ""), ("trtgraft", "-m trtgraft")):
            python = shlex.quote(sys.executable)
            (tools / name).write_text(f'#!/bin/sh\nexec {python} {arguments} "$@"\n')
            (tools / name).chmod(0o755)
        self.environment = os.environ | {
            "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "TRTGRAFT_CACHE": str(folder / "cache"),
            "GITHUB_STEP_SUMMARY": "",
        }

    def shell(self, command, status=0):
        result = subprocess.run(
            command,
            shell=True,
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        output = result.stdout + result.stderr
        assert result.returncode == status, f"{command}\n{output}"
        assert status == 0 or "GPU" in output, f"{command}\n{output}"

    def follow(self, example):
        status = 4 if needs_gpu(example) and not find_gpu() else 0
        if example.language == "sh":
            command = spelled_out(example.text)
            self.supply_engine(command)
            self.shell(command, status)
        elif lacks_a_module(example.text):
            compile(example.text, "snippet.py", "exec")
        else:
            (self.folder / "snippet.py").write_text(example.text)
            self.shell(shlex.join(["python", "-c", stand_ins.PRELUDE + SNIPPET_RUNNER]), status)

    def supply_engine(self, command):
        for plan in stand_ins.ENGINES.keys() & command.split():
            if not (self.folder / plan).exists() and not re.search(" (convert|tune) ", command):
                self.shell(stand_ins.ENGINES[plan])


# Not the `level` fixture: CI would repeat these on its second TensorRT release.
@pytest.mark.parametrize(
    "machine", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("no_gpu", "gpu")]
)
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(is_run, examples_of(page)))], ids=name_of
)
def test_a_page_works_as_written(page, machine, tmp_path):
    reader = Reader(tmp_path)
    for example in dict.fromkeys(filter(is_run, examples_of(page))):
        reader.follow(example)


@pytest.mark.parametrize("command", [c for c in COMMANDS if c.startswith("make ")])
def test_make_has_the_target(command):
    dry_run = command.replace("make", "make --dry-run", 1)
    subprocess.run(dry_run, shell=True, cwd=ROOT, check=True, capture_output=True)


class ArgumentsTakenError(Exception):
    pass


@pytest.mark.parametrize(
    "command", [c for c in COMMANDS if c.startswith("python ") and not is_run(Example("sh", c))]
)
def test_a_script_that_is_not_run_imports_and_takes_its_arguments(command, monkeypatch):
    words = shlex.split(re.sub(r"\[.*\]", "", command).replace("python -m ", "python "))
    module, arguments = words[1].removesuffix(".py").replace("/", "."), words[2:]
    path = ROOT / module.replace(".", "/")
    source = (path / "__main__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    if "argparse" not in source:
        assert arguments or "sys.argv[1]" not in source
        assert "sys.argv" in source or not arguments
    if lacks_a_module(source):
        compile(source, module, "exec")
    elif "argparse" in source:

        def parse_and_stop(parser, *given):
            assert parser.parse_known_args(arguments)[1] == []
            raise ArgumentsTakenError

        for method in ("parse_args", "parse_intermixed_args"):
            monkeypatch.setattr(argparse.ArgumentParser, method, parse_and_stop)
        monkeypatch.delitem(sys.modules, module, raising=False)
        with pytest.raises(ArgumentsTakenError):
            runpy.run_module(module, run_name="__main__")
    else:
        importlib.import_module(module)


def test_each_reason_not_to_run_is_still_needed():
    assert [start for start in NOT_RUN if not any(re.match(start, c) for c in COMMANDS)] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_flag_that_is_named_exists(page):
    parameters = (p for command in SUBCOMMANDS.values() for p in command.params)
    known = {"--help", "--version", *(f for p in parameters for f in (*p.opts, *p.secondary_opts))}
    for script in ROOT.glob("benchmarks/**/*.py"):
        known.update(re.findall(r'add_argument\(\s*"(--[\w-]+)"', script.read_text()))
    known.update(f"--{name}" for name in TRTEXEC_FLAGS | TRTEXEC_SWITCHES)
    # A row that ends in one of our commands starts with those of other tools.
    text = re.sub(r"(?m)^\|.*\| `trtgraft [^|]*\|$", "", page.read_text(encoding="utf-8"))
    spans = re.findall(r"`(--[^`]+)`", text)
    assert {flag for span in spans for flag in re.findall(r"--\w[\w-]*", span)} <= known


def test_commands_are_found_wherever_they_are_written():
    text = (
        "Run `trtgraft inspect\nMODEL`, not `--dim`.\n\n    make demo\n\n"
        "```sh\n# a remark\nls \\\n  out  # another\n```\n"
        "```\ndemo/config.pbtxt\npython a.py\n```\n"
        "```python\nimport trtgraft\n```\n"
    )
    commands = ["trtgraft inspect MODEL", "make demo", "ls out", "python a.py"]
    expected = [*(Example("sh", c) for c in commands), Example("python", "import trtgraft\n")]
    assert examples_in(text) == expected

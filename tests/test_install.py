"""Install outside the checkout. The dependencies are this environment's, so nothing is fetched."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import trtgraft
from tests.support import save

ROOT = Path(__file__).parents[1]
PACKAGES = (ROOT / "converter" / "trtgraft", ROOT / "plugins" / "trtgraft_plugins")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
MODEL = """(float[2,300] x) => (float[2,300] y) <int64 axis = {1}> {
    t = LeakyRelu(x) y = CumSum(t, axis) }"""

pytest.importorskip("hatchling", reason="needs hatchling, from the dev extra")


def run(folder, *command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment = {
        name: value for name, value in environment.items() if not name.startswith("GIT_")
    }
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(folder):
    run(folder, sys.executable, "-m", "pip", "wheel", *OFFLINE, ROOT)
    return next(folder.glob("trtgraft-*.whl"))


def git_url(folder):
    """Of the working tree, so that what .gitignore hides is missed here too."""
    clone = folder / "clone"
    for package in PACKAGES:
        shutil.copytree(package, clone / package.relative_to(ROOT))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        run(clone, "git", *identity, *command)
    return f"git+{clone.as_uri()}"


def files_in(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in paths if path.is_file()}


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_converts_with_plugins(source, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    library = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    # The .pth files in those folders are not read, so the checkout stays out of sight.
    (library / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python, command = home / "bin" / "python", home / "bin" / "trtgraft"
    run(tmp_path, python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source(tmp_path))

    for package in PACKAGES:
        assert files_in(library / package.name) == files_in(package) >= {Path("py.typed")}
        where = run(tmp_path, python, "-c", f"import {package.name} as p; print(p.__file__)")
        assert Path(where.strip()).parent == library / package.name
    assert list(library.glob("trtgraft-*.dist-info/licenses/LICENSE"))
    assert run(tmp_path, command, "--version") == f"trtgraft {trtgraft.__version__}\n"

    flags = ("--lower", "plugin", "--html", "report.html")
    run(tmp_path, command, "convert", save(MODEL, tmp_path), *flags)
    assert len(json.loads((tmp_path / "model.engine.json").read_text())["plugins"]) == 2
    assert "CumSum" in (tmp_path / "report.html").read_text()


def test_the_cuda_12_requirements_are_the_projects_but_for_cuda():
    def split(lines):
        lines = [line for line in lines if line and not line.startswith("#")]
        cuda = {line for line in lines if re.match("cuda-(bindings|core)|nvidia|tensorrt", line)}
        return set(lines) - cuda, {Requirement(line).name.removesuffix("-cu12") for line in cuda}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert split((ROOT / "requirements-cuda12.txt").read_text().splitlines()) == split(project)

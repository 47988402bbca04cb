import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from pathlib import Path

import pytest

from tests.support import SOME_RTX, convert, save
from trtgraft.commands import do
from trtgraft.compiler.cache import SIZE_VARIABLE, Store, engine_key
from trtgraft.core.files import sha256_of
from trtgraft.core.job import Job
from trtgraft.core.options import Options
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Report

MODEL = "(float[n] x) => (float[n] y) { y = Neg(x) }"
KEY = "a" * 64


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return convert(MODEL, tmp_path_factory.mktemp("built"), "build", dims="n=3")


@pytest.mark.builds
def test_the_key_follows_what_is_built_and_not_how_it_is_judged(tmp_path):
    def is_cached(model=MODEL, **options):
        given = {"dims": None, "inputs": {"x": [1, 2, 3]}, "validate": False} | options
        return run(tmp_path, tmp_path / "cache", model, **given).cached

    (plugin := tmp_path / "mine.py").write_text("")
    assert not is_cached()
    assert is_cached(inputs={"x": [7, 8, 9]}, rtol=0.1, precision="tf32")
    assert not is_cached(inputs={"x": [1, 2, 3, 4]})
    assert not is_cached(MODEL.replace("Neg", "Abs"))
    assert not is_cached(plugins=plugin)
    plugin.write_text("# changed")
    assert not is_cached(plugins=plugin)


def test_every_part_of_the_recipe_and_the_target_is_in_the_key():
    recipes = [Recipe(), *(replace(Recipe(), **{field.name: "?"}) for field in fields(Recipe))]
    keys = {engine_key(recipe, SOME_RTX) for recipe in recipes}
    assert len(keys | {engine_key(Recipe(), replace(SOME_RTX, version="1.7"))}) == len(recipes) + 1


@pytest.mark.builds
def test_concurrent_writers_of_different_plans_never_mix_them(tmp_path, built):
    def use(number):
        (plan := tmp_path / f"{number}.engine").write_bytes(bytes([number]) * 200_000)
        store = Store(tmp_path / "cache")
        store.keep(KEY, plan, replace(built.manifest, plan_sha256=sha256_of(plan)))
        assert store.fetch(KEY, plan).plan_sha256 == sha256_of(plan)
        return sha256_of(plan)

    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(use, range(32)))) == 1
    assert [path.name for path in tmp_path.glob("cache/*/*")] == [KEY]


@pytest.mark.builds
@pytest.mark.parametrize("part", ["plan.engine", "plan.engine.json"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, built, part):
    store, plan = Store(tmp_path), tmp_path / "copy.engine"
    store.keep(KEY, built.plan, built.manifest)
    next(tmp_path.glob(f"*/{KEY}/{part}")).write_bytes(b"cut short")
    assert store.fetch(KEY, plan) is None
    store.keep(KEY, built.plan, built.manifest)
    assert store.fetch(KEY, plan) == built.manifest


@pytest.mark.builds
def test_the_least_recently_used_is_evicted_and_other_files_never(tmp_path, built, monkeypatch):
    size = built.plan.stat().st_size + len(built.manifest.to_json())
    monkeypatch.setenv(SIZE_VARIABLE, str(2.5 * size / 1e9))
    store = Store(tmp_path)
    for age, letter in enumerate("ab"):
        store.keep(letter * 64, built.plan, built.manifest)
        os.utime(entry := next(tmp_path.glob(f"*/{letter * 64}")), (age, age))
    (entry.parent / "notes").write_bytes(bytes(10 * size))
    store.fetch(KEY, tmp_path / "copy.engine")
    store.keep("c" * 64, built.plan, built.manifest)
    assert sorted(path.name[0] for path in entry.parent.iterdir()) == ["a", "c", "n"]


def run(folder, cache, model=MODEL, **options):
    options = Options.parse({"dims": "n=3", "cache": cache, **options})
    job = Job("convert", options, save(model, folder), output=folder / "m.engine")
    do(job, Path(tempfile.mkdtemp(dir=folder)), report := Report("convert", "m"))
    return report


def test_a_cached_engine_is_still_validated(tmp_path, level):
    first, second = (run(tmp_path, tmp_path / "cache") for _ in range(2))
    assert (first.cached, second.cached, second.passed, second.level) == (False, True, True, level)
    assert second.checks == first.checks
    assert any(tmp_path.glob("cache/runtime/*")) == (level == "engine")


def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, level):
    (tmp_path / "file").touch()
    report = run(tmp_path, tmp_path / "file" / "cache")
    assert report.passed and "Cannot keep the engine" in report.warnings[0]


@pytest.mark.gpu
def test_a_cached_engine_that_is_wrong_is_caught_and_another_is_built(tmp_path):
    run(tmp_path, tmp_path / "cache")
    [entry] = tmp_path.glob("cache/engines-*/*")
    wrong = convert(MODEL.replace("Neg", "Abs"), tmp_path, "build", dims="n=3")
    (entry / "plan.engine").write_bytes(wrong.plan.read_bytes())
    (entry / "plan.engine.json").write_text(wrong.manifest.to_json())
    report = run(tmp_path, tmp_path / "cache")
    assert (report.cached, report.exit_status) == (False, 0) and "repaired" in report.summary


@pytest.mark.builds
def test_no_other_user_can_read_the_cache_even_if_they_could_before(tmp_path, built):
    (tmp_path / "old" / "engines-1").mkdir(0o755, parents=True)
    for name in ("new", "old"):
        Store(tmp_path / name).keep(KEY, built.plan, built.manifest)
    folders = [tmp_path / "new", *tmp_path.glob("*/engines-1")]
    assert [path.stat().st_mode & 0o077 for path in folders] == [0, 0, 0]

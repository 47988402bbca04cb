"""Engines on disk, by key. An entry appears by one rename, so there are no locks to go stale."""

import hashlib
import json
import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from trtgraft.core.cleanup import cleaning_up
from trtgraft.core.errors import InputError
from trtgraft.core.files import make_private_folder, sha256_of
from trtgraft.core.manifest import Manifest, manifest_path, read_manifest
from trtgraft.core.recipe import Recipe
from trtgraft.core.target import Target
from trtgraft.core.version import __version__
from trtgraft.trt.gpu import find_gpu

SIZE_VARIABLE = "TRTGRAFT_CACHE_GB"

_DEFAULT_GB = 10.0
_ENGINES = "engines-1"  # the number is the layout's version
_PLAN = "plan.engine"
_ENTRY = re.compile(r"[0-9a-f]{64}")
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")
_ABANDONED_SECONDS = 24 * 3600


def engine_key(recipe: Recipe, target: Target, *subject: object) -> str:
    """Return one digest of all that decides a plan. `subject` is the graph and its profile."""
    gpu, files = find_gpu(), filter(Path.is_file, map(Path, recipe.plugins))
    setting = (__version__, asdict(target), gpu and (gpu.name, gpu.capability))
    ingredients = (setting, asdict(recipe), subject, [*map(sha256_of, files)])
    return hashlib.sha256(json.dumps(ingredients, sort_keys=True).encode()).hexdigest()


class Store:
    """The engine cache in one folder, private to its user. The least recently used entries go."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._engines = root / _ENGINES
        self._capacity = _capacity()
        with suppress(OSError):  # `keep` reports a cache that cannot be written.
            self._make_folders()

    def _make_folders(self) -> None:
        self._root.mkdir(0o700, parents=True, exist_ok=True)  # One that exists is the user's.
        make_private_folder(self._engines)

    def fetch(self, key: str, plan: Path) -> Manifest | None:
        """Copy the engine to `plan`. The copy is what is verified, whatever others do meanwhile."""
        entry = self._engines / key
        if not entry.is_dir():
            return None
        try:
            shutil.copyfile(manifest_path(entry / _PLAN), manifest_path(plan))
            shutil.copyfile(entry / _PLAN, plan)
            manifest = read_manifest(plan)
        except (OSError, InputError):
            self._discard(entry)
            return None
        finally:
            manifest_path(plan).unlink(missing_ok=True)
        with suppress(OSError):
            os.utime(entry)
        return manifest

    def keep(self, key: str, plan: Path, manifest: Manifest) -> None:
        entry, draft = self._engines / key, self._draft()
        try:
            self._make_folders()
            with cleaning_up(shutil.rmtree, draft):
                draft.mkdir(0o700)
                (draft / _PLAN).touch(0o600)
                shutil.copyfile(plan, draft / _PLAN)
                manifest_path(draft / _PLAN).write_text(manifest.to_json(), encoding="utf-8")
                draft.rename(entry)
        except OSError:
            if not entry.is_dir():  # else another writer came first, with an engine as good
                raise
        with suppress(OSError):  # another process is evicting too
            self._evict(sparing=entry)

    def _draft(self) -> Path:
        return self._engines / f".{secrets.token_hex(8)}.draft"

    def _discard(self, entry: Path) -> None:
        with suppress(OSError):
            if entry.is_dir():
                shutil.rmtree(entry.rename(self._draft()))
            else:
                entry.unlink()

    def _evict(self, sparing: Path) -> None:
        """The least recently used go first. Only names that we make are ever removed."""
        for draft in self._engines.iterdir():
            age = time.time() - draft.stat().st_ctime
            if _DRAFT.fullmatch(draft.name) and age > _ABANDONED_SECONDS:
                self._discard(draft)
        found = (
            p for kind in (_ENGINES, "runtime", "timing") for p in self._root.glob(f"{kind}/*")
        )
        entries = [path for path in found if _ENTRY.fullmatch(path.name)]
        total = 0
        for entry in sorted(entries, key=lambda path: path.stat().st_mtime, reverse=True):
            total += sum(f.stat().st_size for f in (entry.iterdir() if entry.is_dir() else [entry]))
            if total > self._capacity and entry != sparing:
                self._discard(entry)


def _capacity() -> float:
    text = os.environ.get(SIZE_VARIABLE) or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise InputError(f"{SIZE_VARIABLE} must be a number of gigabytes, such as 10, not {text!r}.")

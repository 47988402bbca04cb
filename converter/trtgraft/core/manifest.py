"""The JSON file beside a plan: what the engine is, and what it needs."""

import hashlib
import json
import re
import shutil
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trtgraft.core.cleanup import cleaning_up
from trtgraft.core.errors import InputError, first_line
from trtgraft.core.files import locked, rename, replacing, sha256_of
from trtgraft.core.interface import OVERFLOW_OUTPUT, InterfaceChange, TensorSpec
from trtgraft.core.magic_bytes import check_plan_start
from trtgraft.core.precision import HALF_TYPES, PRECISIONS
from trtgraft.core.recipe import SPLIT_LONG_SUMS, Recipe
from trtgraft.core.records import from_json
from trtgraft.core.report import PASSED
from trtgraft.core.shapes import Profile
from trtgraft.core.state import State
from trtgraft.core.target import RTX, STANDARD, Target

SCHEMA = 1
# A choice of half nodes fits only the graph that it was made for, which these would change.
_PASSES_SINCE_RECIPES = (
    "pad_loops",
    "fill_empty_gathers",
    "skip_costly_branches",
    "separate_twin_products",
    "respell_elus",
    "copy_rejoined_pieces",
    "compute_copied_states",
)


def is_plugin_library(source: str) -> bool:
    return bool(re.search(r"\.(so(\.\d+)*|dll)$", source))


class ReplacedError(InputError):
    """A plan is not the one that its manifest describes."""


@dataclass(frozen=True)
class Manifest:
    """What a plan was built from, and what a program must know to run it."""

    trtgraft: str
    model_sha256: str
    plan_sha256: str
    target: Target
    precision: str
    random: str | None  # seeded or stock; None for a model that draws nothing
    fixed_seed: bool  # every random node has a `seed`, so the noise starts the same on each load
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    profiles: tuple[Profile, ...]
    interface_changes: tuple[InterfaceChange, ...]
    environment: dict[str, str]
    plugins: tuple[str, ...]  # op types
    staged: bool
    bounds: tuple[tuple[str, int], ...] = ()  # as the overflow output numbers them, from 1
    cpu_nodes: tuple[str, ...] = ()  # what --fallback runs in ONNX Runtime
    recipe: Recipe = field(default_factory=Recipe)
    graph_sha256: str | None = None  # of the graph that was parsed, with its weights
    # What the conversion showed, and at which level. Manifests of the first release do not say.
    verdict: str | None = None  # passed, inconclusive, failed or unchecked
    level: str | None = None
    # As TensorRT computes them, with None for a size that varies. The model's may be stale.
    output_shapes: dict[str, tuple[int | None, ...]] = field(default_factory=dict)
    state: State | None = None  # The outputs that feed inputs on the next step.

    @property
    def plugin_sources(self) -> tuple[str, ...]:
        """What `--plugins` must name to run it. A rule that was inlined is not needed again."""
        return self.recipe.plugins if self.plugins else ()

    @property
    def description(self) -> str:
        """What it is, and what a program needs to run it."""
        needs = [str(self.target), *(f"{name}={value}" for name, value in self.environment.items())]
        sources = self.plugin_sources
        in_python = self.plugins and not (sources and all(map(is_plugin_library, sources)))
        needs += ["trtgraft.load"] if self.staged else ["Python"] if in_python else []
        kind = (
            "a staged engine" if self.staged else "an engine" if self.plugins else "a plain engine"
        )
        plugins = f" with the plugins {', '.join(self.plugins)}" if self.plugins else ""
        text = f"{kind}{plugins}; it needs {' and '.join([*needs, *sources])}"
        return text + f"; a caller must check that {OVERFLOW_OUTPUT} is 0" * bool(self.bounds)

    def to_json(self) -> str:
        """Return the file's text, which also shows four parts of the recipe at the top level."""
        fields, recipe = asdict(self), self.recipe
        fields |= {"lower": recipe.lower, "plugin_sources": recipe.plugins}
        if recipe.choice and recipe.precision in HALF_TYPES:
            fields["choice"] = asdict(recipe.choice)
        if SPLIT_LONG_SUMS in recipe.enabled:
            fields["short_sums"] = True
        return json.dumps({"schema": SCHEMA, **fields}, indent=2) + "\n"


def manifest_path(plan: Path) -> Path:
    return Path(f"{plan}.json")


def _pending_path(plan: Path) -> Path:
    """Where a new manifest waits while its plan is moved into place."""
    return Path(f"{plan}.json.new")


def publish_engine(
    source: Path,
    manifest: Manifest,
    plan: Path,
    spare_passed: bool = False,
    like: Path | None = None,
) -> bool:
    """Copy in a plan. Whenever this is cut short, the plan on disk has a manifest that matches.

    With `spare_passed`, an engine that passed stays in its place, and this returns False.
    The plan gets the permissions of `like`, if that is given.
    """
    with cleaning_up(_settle_if_abandoned, plan), locked(plan):
        _settle(plan)  # An earlier one may have been cut short.
        if spare_passed and _may_have_passed(plan):
            return False
        with replacing(plan, like) as draft:
            shutil.copyfile(source, draft)
            with replacing(_pending_path(plan), like=manifest_path(plan)) as pending:
                pending.write_text(manifest.to_json(), encoding="utf-8")
        rename(_pending_path(plan), manifest_path(plan))
    return True


def _may_have_passed(plan: Path) -> bool:
    with suppress(InputError):  # There is no sound engine to spare.
        if manifest := _matching_manifest(plan):
            return manifest.verdict in (PASSED, None)
    return False


def _settle_if_abandoned(plan: Path) -> None:
    if _pending_path(plan).exists():
        with locked(plan, briefly=True):
            _settle(plan)


def _settle(plan: Path) -> None:
    """Put a waiting manifest in its place if its plan arrived, and otherwise remove it."""
    pending = _pending_path(plan)
    with suppress(InputError):  # There is none.
        digest = _read(pending).plan_sha256
        if plan.is_file() and digest == sha256_of(plan):
            rename(pending, manifest_path(plan))
        else:
            pending.unlink()


def read_manifest(plan: Path) -> Manifest | None:
    """The manifest of `plan`, or None for an engine that has none, such as trtexec's."""
    try:
        return _matching_manifest(plan)
    except ReplacedError:
        # A conversion may be replacing the pair. Only now is the lock worth a write to the folder.
        with ExitStack() as stack:
            with suppress(InputError):  # We may be allowed only to read there.
                stack.enter_context(locked(plan))
            return _matching_manifest(plan)


def _matching_manifest(plan: Path) -> Manifest | None:
    try:
        if not plan.is_file():
            raise InputError(f"There is no engine at {plan}.", "Make one with `trtgraft convert`.")
        manifests = []
        with suppress(InputError):  # A waiting one is read first, as it may become the other.
            manifests.append(_read(_pending_path(plan)))
        if manifest_path(plan).is_file():
            manifests.append(_read(manifest_path(plan)))
        if not manifests:
            check_plan_start(plan)
            return None
        digest = sha256_of(plan)
    except OSError as problem:
        raise InputError(
            f"Cannot read the engine {plan}: {problem.strerror}.", "Check the path."
        ) from None
    for manifest in manifests:
        if manifest.plan_sha256 == digest:
            return manifest
    raise ReplacedError(
        f"{manifest_path(plan)} describes another plan than {plan}: one of them is damaged or was "
        "replaced.",
        "Convert again, or delete the manifest to use the plan alone.",
    )


def read_plan(plan: Path, manifest: Manifest | None) -> bytes:
    """Read a plan, and make sure that it is still the one that `manifest` describes."""
    data = plan.read_bytes()
    if manifest and hashlib.sha256(data).hexdigest() != manifest.plan_sha256:
        raise ReplacedError(f"{plan} was replaced while it was in use.", "Try again.")
    return data


def read_for_replay(path: Path) -> Manifest:
    """Read the manifest at `path` or beside it. Its plan need not be there."""
    source = manifest_path(path) if manifest_path(path).is_file() else path
    if not source.is_file():
        raise InputError(f"--replay: there is no manifest at {path}.", "Give an X.engine.json.")
    manifest = _read(source, "Give --replay an X.engine.json.")
    if manifest.recipe.precision not in {*PRECISIONS} - {"auto"}:
        raise InputError(f"--replay: {source} names no precision to build.", "Convert again.")
    return manifest


def _read(path: Path, fix: str = "Convert again, or delete it to use the plan alone.") -> Manifest:
    try:
        fields = json.loads(path.read_bytes())
        if fields["schema"] > SCHEMA:
            raise InputError(f"{path} was written by a newer trtgraft.", "Upgrade to read it.")
        manifest: Manifest = from_json(Manifest, {"recipe": _recipe_in(fields), **fields})
        _check_sense(manifest)
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as problem:
        raise InputError(
            f"{path} is not a trtgraft manifest ({first_line(problem)}).", fix
        ) from None
    return manifest


def _recipe_in(fields: dict[str, Any]) -> dict[str, Any]:
    """Piece together the recipe of a manifest that was written before manifests held one."""
    return {
        "precision": fields["precision"],
        "choice": fields.get("choice"),
        "enabled": [SPLIT_LONG_SUMS] if fields.get("short_sums") else [],
        "disabled": _PASSES_SINCE_RECIPES if fields.get("choice") else [],
        "lower": fields["lower"],
        "random": fields["random"] or "seeded",
        "recorded_bounds": fields.get("bounds", []),
        "fallback": "onnxruntime" if fields.get("cpu_nodes") else None,
        "plugins": fields["plugin_sources"],
    }


def _check_sense(manifest: Manifest) -> None:
    target = manifest.target
    if target.flavour not in (RTX, STANDARD) or not re.match(r"\d+\.\d+(\.|$)", target.version):
        raise ValueError(f"no TensorRT is called {target.flavour} {target.version}")
    if not manifest.profiles:
        raise ValueError("it has no profile")

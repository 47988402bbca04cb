"""Start TensorRT in this process, with the plugins and the environment that a recipe needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from trtgraft.core.manifest import Manifest
from trtgraft.core.recipe import Recipe
from trtgraft.core.target import Target
from trtgraft.graph.io.load import Model
from trtgraft.graph.protos import all_nodes
from trtgraft.trt import flavour
from trtgraft.trt.builder_config import check_build_options
from trtgraft.trt.extensions import load_extensions, parser_imports_plugins
from trtgraft.trt.flavour import TensorRT
from trtgraft.trt.kernel_caches import keeping_caches


@dataclass(frozen=True)
class Toolchain:
    """A TensorRT with the user's plugins, described so that any process can start the same one."""

    target: Target
    plugins: tuple[str, ...] = ()
    cache: Path | None = None
    work_folder: Path | None = None  # Compiled kernels stay here between a job's loads.
    log: Path | None = None  # TensorRT's messages are added to it.
    has_parser: bool = True  # Without it, every rule applies, as if the parser refused every node.

    @contextmanager
    def started(self, plan: Path | None = None) -> Iterator[TensorRT]:
        """Name the plan that will load. Another's kernels could hide a fault in its own."""
        kernels = self.work_folder / f"{plan.name}.kernels" if self.work_folder and plan else None
        trt = flavour.import_tensorrt(self.target.flavour)
        load_extensions(trt, self.plugins)
        if self.target.imports_plugins:
            parser_imports_plugins(trt)
        with keeping_caches(self.cache, kernels), _logging(trt, self.log):
            yield trt


@contextmanager
def _logging(trt: TensorRT, path: Path | None) -> Iterator[None]:
    before = trt.logger.file
    # Each line is written at once, so that the log outlives a crash.
    with path.open("a", 1, "utf-8") if path else nullcontext(before) as trt.logger.file:
        try:
            yield
        finally:
            trt.logger.file = before


def toolchain_for(
    trt: TensorRT, model: Model, recipe: Recipe, cache: Path | None = None
) -> Toolchain:
    """Load the recipe's plugins, and ask the parser if it imports plugins where that matters."""
    load_extensions(trt, recipe.plugins)
    check_build_options(trt, recipe.builder)
    target = trt.target
    has_products = any(node.op_type == "CumProd" for node in all_nodes(model.proto.graph))
    if recipe.plugins or "plugin" in recipe.lower.values() or has_products:
        flavour.check_can_build(trt)
        target = replace(target, imports_plugins=parser_imports_plugins(trt))
    return Toolchain(target, recipe.plugins, cache, model.folder)


def start_for_building(choice: str, precision: str = "tf32") -> TensorRT:
    chosen = flavour.choose_flavour(choice)
    _adopt(flavour.required_environment(chosen, precision))
    return flavour.import_tensorrt(chosen)


def start_for_running(manifest: Manifest | None, choice: str) -> TensorRT:
    if manifest is None:
        return flavour.import_tensorrt(flavour.choose_flavour(choice))
    _adopt(manifest.environment)
    return flavour.import_as_built(manifest.target)


def _adopt(environment: dict[str, str]) -> None:
    """Set the TF32 variable as the engine needs it, whatever the caller's shell says."""
    os.environ.pop(flavour.TF32_VARIABLE, None)
    if (value := environment.get(flavour.TF32_VARIABLE)) is not None:
        os.environ[flavour.TF32_VARIABLE] = value

"""Parse and build, with TensorRT's own parser and builder."""

import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import onnx

from trtgraft.core.build_options import DEFAULT_BUILD, BuildOptions
from trtgraft.core.errors import ConversionError, InputError, first_line
from trtgraft.core.interface import InterfaceChange
from trtgraft.core.progress import announce, current_listener
from trtgraft.core.report import Decision
from trtgraft.core.shapes import Profile
from trtgraft.engine.blockers import parser_refusal, refused_nodes
from trtgraft.engine.cache_attention import read_buffers_directly
from trtgraft.engine.grafting import Graft, disguised, grafting
from trtgraft.engine.parser import new_parser, reason_of
from trtgraft.graph.plugin_nodes import plugin_nodes, without_references
from trtgraft.graph.protos import all_nodes, spec_of
from trtgraft.trt.builder_config import configure
from trtgraft.trt.extensions import parser_imports_plugins
from trtgraft.trt.flavour import TensorRT, create_builder, parse_file, polygraphy_for
from trtgraft.trt.kernel_caches import timing_cache

_BUILDING = "building the engine"


class Network:
    """A model as the parser sees it. It can be built if there are no `blockers`."""

    def __init__(self, trt: TensorRT, model: onnx.ModelProto, folder: Path) -> None:
        announce("parsing the model with TensorRT")
        self._builder = create_builder(trt)
        path = folder / "parsed.onnx"  # beside the weights
        shown, grafts = without_references(model), dict[str, Graft]()
        plugins = tuple(node.name for node in plugin_nodes(model))
        if plugins and not parser_imports_plugins(trt):
            shown, grafts = disguised(shown, folder)
        path.write_bytes(shown.SerializeToString())
        self._graph = model.graph
        self._trt = trt
        self._network, self._parser = new_parser(trt, self._builder)
        with grafting(trt, self._network, grafts) if grafts else nullcontext():
            parsed = parse_file(trt, self._parser, path)
        errors = map(self._parser.get_error, range(self._parser.num_errors))
        self.blockers = list({error.node_name(): _blocker(error) for error in errors}.values())
        reason = trt.take_errors()
        if not parsed:
            alone = refused_nodes(trt, model, folder)
            self.blockers = [*alone, *(b for b in self.blockers if b.op or not alone)]
        if not parsed and (odd := _odd_interface(model.graph)):
            self.blockers = [b for b in self.blockers if b.op] + odd
        if not parsed and not self.blockers:
            self.blockers = [parser_refusal("", "", reason, "")]
        if parsed:
            read_buffers_directly(trt.api, self._network, model.graph)
        if parsed and len(plugins) > self._plugin_layers(plugins):
            why = f"TensorRT's parser made only some of {len(plugins)} plugins"
            self.blockers.append(parser_refusal("", "", why, "use `--lower native`"))

    def _plugin_layers(self, nodes: tuple[str, ...]) -> int:
        """Count the plugin layers of these nodes. TensorRT adds others of its own."""
        layers = map(self._network.get_layer, range(self._network.num_layers))
        return sum("PLUGIN" in layer.type.name and layer.name.startswith(nodes) for layer in layers)

    def plugins_by_name(self) -> set[str]:
        """Name the foreign operators for which the parser itself found a plugin."""
        foreign = (n for n in all_nodes(self._graph) if not onnx.defs.has(n.op_type))
        return {node.op_type for node in foreign if self._plugin_layers((node.name,))}

    def _inputs(self) -> list[Any]:
        return [self._network.get_input(index) for index in range(self._network.num_inputs)]

    def _interface(self) -> list[Any]:
        return [*self._inputs(), *map(self._network.get_output, range(self._network.num_outputs))]

    def renames(self) -> list[InterfaceChange]:
        """List the tensors that the parser renamed, such as an input that is also an output."""
        infos, tensors = [*self._graph.input, *self._graph.output], self._interface()
        if len(tensors) != len(infos):
            raise ConversionError(
                "TensorRT's parser changed the number of inputs or outputs.",
                "Check that the model lists each of them once.",
            )
        pairs = zip((info.name for info in infos), tensors, strict=True)
        return [InterfaceChange(name, "renamed", t.name) for name, t in pairs if name != t.name]

    def undo_renames(self) -> None:
        """Restore each old name that is free, as it is for an input that a loop renamed."""
        tensors = {tensor.name: tensor for tensor in self._interface()}
        for change in self.renames():
            if change.tensor not in tensors:
                tensors[change.to].name = change.tensor

    def build(
        self,
        profiles: Sequence[Profile],
        precision: str,
        plan: Path,
        options: BuildOptions = DEFAULT_BUILD,
        detailed: bool = False,
    ) -> None:
        """A `detailed` build logs its layers. Its plan is slower to launch, so none ships."""
        names = {change.tensor: change.to for change in self.renames()}
        announce(_BUILDING)
        trt, polygraphy = self._trt, polygraphy_for(self._trt)
        monitor, verbosity = _progress_monitor(trt.api), trt.api.ProfilingVerbosity
        config = polygraphy.create_config(
            self._builder,
            self._network,
            tf32=precision == "tf32",
            profiles=[],  # Polygraphy would read names as wildcards, and fill gaps with 1
            profiling_verbosity=verbosity.DETAILED if detailed else verbosity.LAYER_NAMES_ONLY,
            progress_monitor=monitor,
        )
        configure(trt, config, options)
        try:
            for profile in profiles:
                renamed = {names.get(name, name): span for name, span in profile.items()}
                config.add_optimization_profile(self._optimization_profile(renamed))
        except (RuntimeError, TypeError) as problem:  # 10.8 takes only int32 shape values
            raise InputError(
                f"TensorRT rejects the ranges: {first_line(problem)}.", "Narrow them."
            ) from None
        from polygraphy.exception import PolygraphyException

        try:
            with timing_cache(trt, config, options.timing_cache):
                serialised = polygraphy.engine_bytes_from_network(
                    (self._builder, self._network), config
                )
        except PolygraphyException:
            raise ConversionError(
                f"TensorRT's builder failed: {trt.take_errors()}.",
                "Raise the limits on its memory. "
                * options.limits_memory
                + "Check that the min, opt and max shapes all suit the model; `--save-onnx` keeps "
                "the graph that it was given.",
            ) from None
        plan.write_bytes(serialised)

    def output_shapes(self, profiles: Sequence[Profile]) -> dict[str, tuple[int | None, ...]]:
        """Return the shapes that the plan declares. This changes the network, so build first."""
        models_names = {change.to: change.tensor for change in self.renames()}
        for tensor in self._inputs():
            name = models_names.get(tensor.name, tensor.name)
            spans = [p[name] for p in profiles if name in p and not p[name].of_values]
            axes = zip(*(corner for span in spans for corner in (span.min, span.max)), strict=True)
            # The builder treats a range of one size as a fixed size.
            pinned = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes]
            if pinned and pinned != list(tensor.shape):
                tensor.shape = pinned
        shapes = {}
        for info, tensor in zip(
            self._graph.output, self._interface()[self._network.num_inputs :], strict=True
        ):
            with suppress(RuntimeError, ValueError):  # TensorRT does not know its rank.
                shapes[info.name] = tuple(None if size < 0 else size for size in tensor.shape)
        self._trt.take_errors()
        return shapes

    def _optimization_profile(self, profile: Profile) -> Any:
        result = self._builder.create_optimization_profile()
        for tensor in self._inputs():
            span = profile.get(tensor.name)
            if tensor.is_shape_tensor and span and span.of_values:
                result.set_shape_input(tensor.name, span.min, span.opt, span.max)
            elif tensor.is_shape_tensor and not span and "INT" in tensor.dtype.name:
                raise InputError(
                    f"TensorRT computes a shape from the values of input {tensor.name!r}.",
                    "Give their range with --min-shapes, --opt-shapes and --max-shapes.",
                )
            elif span and not span.of_values:
                result.set_shape(tensor.name, span.min, span.opt, span.max)
        return result


def _odd_interface(graph: onnx.GraphProto) -> list[Decision]:
    """Name the inputs and outputs whose types TensorRT lacks, which its parser does not."""
    why = "TensorRT has no {}, and an operator on it has no stand-in"
    return [
        parser_refusal(spec.name, "tensor", why.format(spec.dtype), "export it as int32 or int64")
        for spec in map(spec_of, (*graph.input, *graph.output))
        if spec.dtype in ("int16", "uint16", "uint32", "uint64")
    ]


def _blocker(error: Any) -> Decision:
    return parser_refusal(error.node_name(), error.node_operator(), reason_of(error))


def _progress_monitor(api: Any) -> Any:
    listener = current_listener()

    class Monitor(api.IProgressMonitor):  # type: ignore[misc]
        def __init__(self) -> None:
            api.IProgressMonitor.__init__(self)
            self._steps: dict[str, int] = {}
            self._last_report = 0.0

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self._steps[phase] = steps
            self.step_complete(phase, -1)

        def phase_finish(self, phase: str) -> None:
            self._steps.pop(phase, None)

        def step_complete(self, phase: str, step: int) -> bool:
            if time.monotonic() - self._last_report > 0.1:
                self._last_report = time.monotonic()
                listener(_BUILDING, f"{phase} {step + 1}/{self._steps.get(phase, '?')}")
            return True

    return Monitor()

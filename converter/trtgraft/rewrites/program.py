"""A model as the passes have left it, and the settings that the passes may read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.interface import InterfaceChange
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Decision
from trtgraft.core.target import Target
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.io.load import Model


@dataclass(frozen=True, eq=False)
class Program:
    """The exact graph that TensorRT parses, with an account of how it came from `source`."""

    source: Model
    model: onnx.ModelProto
    target: Target
    passes: tuple[str, ...] = ()  # The passes that changed the graph.
    decisions: tuple[Decision, ...] = ()
    interface_changes: tuple[InterfaceChange, ...] = ()
    warnings: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    input_limits: tuple[str, ...] = ()  # Inputs that the source takes and this graph rejects.
    narrows_float64: bool = False
    random: str | None = None  # "seeded" or "stock", or None for a graph that draws no noise.
    fixed_seed: bool = False
    bounds: tuple[tuple[str, int], ...] = ()  # In the order that the overflow flag numbers them.
    cpu_nodes: frozenset[str] = frozenset()  # The nodes that --fallback runs in ONNX Runtime.
    inlined: frozenset[str] = frozenset()  # The nodes that the user's own rules wrote.
    # These three are by node name: why no rule could lower it, which node of the source it stands
    # in for, and the noise stream of a random node that was left in the graph.
    declined: Mapping[str, Decision] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)
    streams: Mapping[str, int] = field(default_factory=dict)

    @property
    def blockers(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.action == "refused"]


@dataclass(frozen=True)
class Settings:
    """The recipe, and the questions that a pass may put to TensorRT and to the sample inputs."""

    recipe: Recipe
    target: Target
    examples: Sequence[Mapping[str, Fact]] = ()  # The inputs at the profile's min, opt and max.
    external: Mapping[str, Callable[[onnx.NodeProto], Any]] = field(default_factory=dict)
    # Says why TensorRT refuses a one-node model. With no parser to ask, every rule applies.
    refusal: Callable[[onnx.ModelProto], str | None] = lambda model: "there is no parser to ask"
    # Returns a model's outputs for each set of sample inputs, or None where there are no samples.
    observe: Callable[[onnx.ModelProto], Sequence[Feeds] | None] = lambda model: None
    has_samples: bool = False  # Some of those inputs are the user's own.

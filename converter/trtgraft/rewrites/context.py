"""What a rule may read, and where it records what it did."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx

from trtgraft.core.interface import InterfaceChange
from trtgraft.core.report import Decision
from trtgraft.core.target import Target
from trtgraft.graph.builder import Builder, Replacement, replace_nodes
from trtgraft.graph.facts import Fact
from trtgraft.graph.surgery import Node, Surgery, op_of
from trtgraft.rewrites.streams import streams_of

# A node's new outputs, or None to keep it; and why, or nothing if that is not worth a line.
Outcome = tuple[Replacement, str]


@dataclass(frozen=True)
class Rewritten:
    model: onnx.ModelProto
    decisions: list[Decision]
    interface_changes: list[InterfaceChange]
    warnings: list[str]
    random: str | None  # seeded or stock; None for a model that draws nothing
    fixed_seed: bool
    streams: dict[str, int]  # by node name, for the random nodes that `--random stock` leaves


class Context:
    def __init__(
        self,
        surgery: Surgery,
        target: Target,
        examples: Sequence[Mapping[str, Fact]],
        random_mode: str,
    ) -> None:
        self.surgery = surgery
        self.target = target
        self.examples = examples
        self.random_mode = random_mode
        self.streams = streams_of(surgery)  # now, while every node is in its original place
        self.seeded_draws: list[bool] = []  # for each node that draws: has it a `seed`?
        self.decisions: list[Decision] = []
        self.interface_changes: list[InterfaceChange] = []
        self.warnings: list[str] = []

    def apply(
        self, rule: str, ops: Collection[str] | None, lower: Callable[[Builder], Outcome]
    ) -> None:
        """Offer each node of `ops` (None: every node) to `lower`, and record the outcome."""

        def replace(b: Builder) -> Replacement:
            if ops is not None and op_of(b.node) not in ops:
                return None
            replacement, why = lower(b)
            if why:
                self.decide(b.node, rule, "kept" if replacement is None else "rewritten", why)
            return replacement

        replace_nodes(self.surgery, replace)

    def decide(self, node: Node, rule: str, action: str, why: str) -> None:
        self.decisions.append(Decision(node.name, op_of(node), rule, action, why))

    def finish(self) -> Rewritten:
        return Rewritten(
            self.surgery.export(),
            self.decisions,
            self.interface_changes,
            self.warnings,
            random=self.random_mode if self.seeded_draws else None,
            fixed_seed=bool(self.seeded_draws) and all(self.seeded_draws),
            streams=self.streams,
        )

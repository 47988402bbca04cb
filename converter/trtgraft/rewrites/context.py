"""The context of a lowering pass: what it may read, and where it records what it did."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from trtgraft.core.interface import InterfaceChange
from trtgraft.core.report import Decision
from trtgraft.core.shapes import Shape
from trtgraft.core.target import GRAFT_INPUTS, NO_WORKSPACE_IN_LOOPS
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.flow import shape_ingredients, shape_inputs_of
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.builder import Builder, CannotLowerError, Replacement
from trtgraft.graph.parts.single_node import isolated
from trtgraft.graph.plugin_nodes import PLUGIN_DOMAIN
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Node, Surgery, Tensor, has_subgraphs, op_of, walk, with_nested
from trtgraft.rewrites.lowering.random.distributions import draws
from trtgraft.rewrites.noise_streams import streams_of
from trtgraft.rewrites.program import Program, Settings

_MUCH_FASTER = 2.0
_STOCK_WARNING = (
    "TensorRT's fill layer draws the noise, as with --random stock. It ignores `seed` and returns "
    "the same noise on every run, and outputs that depend on it cannot be compared."
)

# A node's new outputs, or None to keep it; and why, or nothing if that is not worth a line.
Outcome = tuple[Replacement, str]


class Context:
    """The open graph that the lowering passes share, and the record of what they did to it."""

    def __init__(self, surgery: Surgery, settings: Settings) -> None:
        self.surgery = surgery
        self.settings = settings
        self.streams = streams_of(surgery)  # now, while every node is in its original place
        self.seeded_draws: list[bool] = []  # for each node that draws: has it a `seed`?
        self.decisions: list[Decision] = []
        self.interface_changes: list[InterfaceChange] = []
        self.warnings: list[str] = []
        self.hints: list[str] = []
        self.input_limits: list[str] = []
        self.narrows_float64 = False
        self.inlined: set[str] = set()
        self.bounds: list[tuple[str, int]] = []
        self._original_tensors = frozenset(surgery.facts)
        self._original_ops = {node.name: op_of(node) for node in walk(surgery.graph)}
        self._declined: dict[str, Decision] = {}
        # By node name: those that TensorRT would get wrong, and those of which no rule can tell.
        self._refusals: dict[str, Decision] = {}
        self._doubts: dict[str, Decision] = {}
        self._origins: dict[str, str] = {}
        self._parsed: dict[bytes, bool] = {}

    def apply(
        self,
        rule: str,
        ops: Collection[str] | None,
        lower: Callable[[Builder], Outcome],
        mishandled: bool = False,
    ) -> None:
        """Offer each node of `ops` (None: every node) to `lower`, and record the outcome.

        With `mishandled`, a node that `lower` gives up on is refused, since the parser would take
        it and the engine be wrong."""

        def offer(b: Builder) -> Replacement:
            try:
                replacement, why = lower(b)
            except CannotLowerError as reason:
                self.decline(b.node, rule, reason, refuses=mishandled)
                b.discard()
                return None
            self.adopt(b.node, b.nodes)
            if why:
                plugin = any(node.domain == PLUGIN_DOMAIN for node in b.nodes)
                action = "kept" if replacement is None else "plugin" if plugin else "rewritten"
                self.decide(b.node, rule, action, why)
            return replacement

        replace_nodes(self.surgery, offer, ops=ops)

    @cached_property
    def shape_inputs(self) -> set[str]:
        """The inputs whose values TensorRT is told in advance."""
        facts = (item for example in self.settings.examples for item in example.items())
        given = {name for name, fact in facts if fact.value is not None}
        return given | shape_inputs_of(self.surgery)

    def is_original(self, tensor: str) -> bool:
        return tensor in self._original_tensors

    def adopt(self, node: Node, new: Sequence[Node]) -> None:
        """Record that the `new` nodes stand in for `node`."""
        origin = self._origins.get(node.name, node.name)
        made = (each.name for each in with_nested(new))
        self._origins.update((name, origin) for name in made if name not in self._original_ops)
        for verdicts in (self._refusals, self._doubts):
            if verdicts and new and has_subgraphs(node):
                self._pass_to_copies(verdicts, node, new)

    def _pass_to_copies(
        self, verdicts: dict[str, Decision], node: Node, new: Sequence[Node]
    ) -> None:
        """Move the verdicts on a subgraph's nodes to their copies, which have new names."""
        judged = [old for old in with_nested([node]) if old is not node and old.name in verdicts]
        for old in judged:
            if copies := [each.name for each in with_nested(new) if op_of(each) == op_of(old)]:
                verdict, origin = verdicts.pop(old.name), self._origins.get(old.name, old.name)
                verdicts.update((name, replace(verdict, node=name)) for name in copies)
                self._origins.update((name, origin) for name in copies if name != origin)

    def decline(self, node: Node, rule: str, reason: CannotLowerError, refuses: bool) -> None:
        """Keep a rule's reason, to show if the parser refuses the node. `refuses` stops it now."""
        decision = Decision(node.name, op_of(node), rule, "refused", reason.cause, reason.remedy)
        self._declined.setdefault(node.name, decision)
        if refuses:
            self._refusals.setdefault(node.name, decision)

    def doubt(self, node: Node, rule: str, why: str) -> None:
        """Record that a rule cannot tell whether TensorRT gets the node right."""
        self._doubts.setdefault(node.name, Decision(node.name, op_of(node), rule, "kept", why))

    def reconsider(self, node: Node, rules: Collection[str]) -> None:
        """Forget these rules' verdicts on a node that they are about to see again."""
        for verdicts in (self._refusals, self._doubts):
            if node.name in verdicts and verdicts[node.name].rule in rules:
                del verdicts[node.name]

    def parser_takes(self, b: Builder) -> bool:
        if (model := isolated(self.surgery, b.node)) is None:
            return False
        key = model.SerializeToString()
        if key not in self._parsed:
            self._parsed[key] = self.settings.refusal(model) is None
        return self._parsed[key]

    def estimate(self, tensors: Iterable[Tensor]) -> None:
        """Prepare `shapes_of` for these tensors. Call it between passes, not during one."""
        if any(self.surgery.fact(tensor).static_shape is None for tensor in tensors):
            self.estimate_all()

    def estimate_all(self) -> None:
        model = self.surgery.export()
        self.surgery.estimates = [infer(model, example) for example in self.settings.examples]

    def shapes_of(self, tensor: Tensor) -> list[Shape]:
        """Return a tensor's fixed shape, or its shapes at min, opt and max if all are known."""
        if (static := self.surgery.fact(tensor).static_shape) is not None:
            return [static]
        facts = (estimate.get(tensor.name, Fact()) for estimate in self.surgery.estimates)
        shapes = [fact.static_shape for fact in facts if fact.static_shape is not None]
        return shapes if len(shapes) == len(self.surgery.estimates) else []

    def lowering(self, op: str) -> str:
        return self.settings.recipe.lower.get(op, self.settings.recipe.lower.get("*", "auto"))

    def wants_plugin(
        self, b: Builder, only_a_plugin_works: bool = False, has_workspace: bool = False
    ) -> bool:
        """Is a plugin asked for, and possible? Records the reason where it is not possible."""
        asked = self.lowering(b.node.op)
        if asked == "native" or (asked == "auto" and not only_a_plugin_works):
            return False
        target, in_loop = self.settings.target, any(node.op != "If" for node in b.enclosing)
        if in_loop and has_workspace and target.has_fault(NO_WORKSPACE_IN_LOOPS):
            why = "in a loop, this TensorRT cannot give one a workspace"
        elif b.enclosing and not target.imports_plugins and len(b.node.inputs) > GRAFT_INPUTS:
            why = f"in a loop or a branch, this TensorRT allows one only {GRAFT_INPUTS} inputs"
        elif b.node.outputs[0].name in self._shape_ingredients:
            why = "a shape is computed from it"
        else:
            return True
        self.decide(b.node, "plugin", "kept", f"no plugin, since {why}")
        return False

    @cached_property
    def _shape_ingredients(self) -> set[str]:
        return shape_ingredients(self.surgery.graph)

    def suggest_plugin(self, op: str, gain: float) -> None:
        """Hint at a plugin if the native form takes `gain` times as long, and that is much."""
        if gain >= _MUCH_FASTER and self.lowering(op) == "auto":
            hint = f"{op} would be much faster as a plugin, which needs Python to run"
            self.hints.append(f"{hint}: --lower {op}=plugin")

    def decide(self, node: Node, rule: str, action: str, why: str, remedy: str = "") -> None:
        """Record a decision, unless the node is only a step in another operator's rewrite."""
        origin = self._origins.get(node.name, node.name)
        decision = Decision(node.name, op_of(node), rule, action, why, remedy)
        if action == "refused":
            self._refusals.setdefault(node.name, decision)
        elif self._original_ops.get(origin) == op_of(node) or rule == "bound":
            self.decisions.append(decision)

    def _warn_of_doubts(self) -> None:
        nodes = walk(self.surgery.graph)
        left = [n for n in nodes if n.name in self._doubts and n.name not in self._refusals]
        if left:
            first, more = left[0], f" and {len(left) - 1} more nodes" * (len(left) > 1)
            self.warnings.append(
                f"{first.op} {self._origins.get(first.name, first.name)!r}{more} could not be "
                f"checked for a form that TensorRT gets wrong: {self._doubts[first.name].why}."
            )

    def finish(self, program: Program) -> Program:
        """Return `program` with the graph as it now is, and with all that was recorded."""
        self._warn_of_doubts()
        model, surgery = self.surgery.export(), self.surgery
        is_stock = any(draws(node, surgery) for node in walk(surgery.graph))
        decisions = (*program.decisions, *self.decisions, *self._refusals.values())
        return replace(
            program,
            model=model,
            decisions=tuple(dict.fromkeys(decisions)),
            interface_changes=tuple(self.interface_changes),
            warnings=(*self.warnings, *self.input_limits, *[_STOCK_WARNING] * is_stock),
            hints=tuple(dict.fromkeys(self.hints)),
            input_limits=tuple(self.input_limits),
            narrows_float64=self.narrows_float64,
            random="stock" if is_stock else "seeded" if self.seeded_draws else None,
            fixed_seed=bool(self.seeded_draws) and all(self.seeded_draws),
            bounds=tuple(self.bounds),
            inlined=frozenset(self.inlined),
            declined=self._declined,
            origins=self._origins,
            streams=streams_of(surgery) | self.streams if is_stock else self.streams,
        )

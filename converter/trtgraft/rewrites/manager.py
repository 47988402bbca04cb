"""Named passes, and the manager that runs them and records what each one changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from trtgraft.core.errors import ConversionError
from trtgraft.core.recipe import Recipe
from trtgraft.core.report import Decision
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.surgery import Surgery, walk
from trtgraft.rewrites.context import Context
from trtgraft.rewrites.program import Program, Settings

# Level `graph` is checked between `refine` and `precision`, since the CPU has no half precision.
Phase = Literal["normalise", "lower", "refine", "precision"]

# Lowering passes share one open graph. Any other returns a new program, or None for no change.
Lowering = Callable[[Context], None]
Transform = Callable[[Program, Settings], Program | None]
Function = TypeVar("Function", Lowering, Transform)


@dataclass(frozen=True)
class Pass(Generic[Function]):
    """One change to the graph. `name` is what `--disable` takes, and must never change."""

    name: str
    phase: Phase
    function: Function
    optional: bool = False  # It runs only if the recipe enables it.
    postcondition: Callable[[Any], str | None] = lambda state: None  # It returns what is amiss.

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").partition("\n")[0]

    def runs_in(self, recipe: Recipe) -> bool:
        wanted = self.name in recipe.enabled or not self.optional
        return wanted and self.name not in recipe.disabled

    def conclude(self, state: Context | Program, has_decided: bool) -> list[Decision]:
        """Check a changed graph, and return a decision for a pass that recorded none itself."""
        if fault := self.postcondition(state):
            raise ConversionError(
                f"The pass {self.name} left the graph unsound: {fault}.",
                "This is a fault in trtgraft: please report it with the model.",
            )
        why = self.summary[:1].lower() + self.summary[1:].rstrip(".")
        return [] if has_decided else [Decision("the graph", "", self.name, "rewritten", why)]


def transform(program: Program, passes: Sequence[Pass[Transform]], settings: Settings) -> Program:
    for step in (step for step in passes if step.runs_in(settings.recipe)):
        if (result := step.function(program, settings)) is not None:
            decided = step.conclude(result, result.decisions != program.decisions)
            decisions, changed_by = (*result.decisions, *decided), (*result.passes, step.name)
            program = replace(result, decisions=decisions, passes=changed_by)
    return program


def lower(program: Program, passes: Sequence[Pass[Lowering]], settings: Settings) -> Program:
    def run(surgery: Surgery) -> Program:
        context, changed_by = Context(surgery, settings), []
        surgery.prune()
        nodes = _node_names(surgery)
        for step in (step for step in passes if step.runs_in(settings.recipe)):
            decided = len(context.decisions)
            step.function(context)
            surgery.prune()
            before, nodes = nodes, _node_names(surgery)
            actions = {decision.action for decision in context.decisions[decided:]} - {"kept"}
            if actions or nodes != before:
                context.decisions += step.conclude(context, has_decided=bool(actions))
                changed_by.append(step.name)
        return context.finish(replace(program, passes=(*program.passes, *changed_by)))

    return edit(program.model, program.source.folder, run)


def _node_names(surgery: Surgery) -> list[str]:
    return [node.name for node in walk(surgery.graph)]

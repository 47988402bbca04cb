"""The rewrites, one operator family a file, and the order in which they run."""

from collections.abc import Callable

from trtgraft.graph.edit import edit
from trtgraft.graph.load import Model
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites import (
    carriers,
    cumsum,
    external,
    fills,
    foreign,
    layers,
    leaky_relu,
    loops,
    numeric,
    plugins,
    random,
)
from trtgraft.rewrites.context import Context, Rewritten, Settings
from trtgraft.rewrites.rule import Rule, apply_rules

NODE_RULES: tuple[Rule, ...] = (*layers.RULES, *numeric.RULES)


def lower_operators(context: Context) -> None:
    apply_rules(context, NODE_RULES)


PASSES: tuple[Callable[[Context], None], ...] = (
    external.apply_external_rewrites,
    foreign.refuse_impostors,
    lower_operators,
    loops.complete_loops,
    cumsum.widen_half_cumsums,
    plugins.lower_to_plugins,
    fills.lower_fills,
    random.lower_random,
    leaky_relu.lower_leaky_relu,
    cumsum.lower_cumsums,
    carriers.carry_missing_types,  # last, so that the others may use any ONNX type
)


def rewrite_model(model: Model, settings: Settings) -> Rewritten:
    def apply_passes(surgery: Surgery) -> Rewritten:
        context = Context(surgery, settings)
        for rewrite in PASSES:
            surgery.prune()
            rewrite(context)
        return context.finish()

    return edit(model.proto, model.folder, apply_passes)

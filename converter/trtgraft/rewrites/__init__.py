"""The rewrites, one operator family a file, and the order in which they run."""

from collections.abc import Callable, Mapping, Sequence

from trtgraft.core.target import Target
from trtgraft.graph.edit import edit
from trtgraft.graph.facts import Fact
from trtgraft.graph.load import Model
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites import carriers, cumsum, fills, folding, foreign, leaky_relu, random
from trtgraft.rewrites.context import Context, Rewritten

RULES: tuple[Callable[[Context], None], ...] = (
    foreign.refuse_impostors,
    folding.fold_constants,
    fills.lower_fills,
    random.lower_random,
    leaky_relu.lower_leaky_relu,
    cumsum.widen_half_cumsums,
    cumsum.lower_cumsums,
    carriers.carry_missing_types,  # last, so that the others may use any ONNX type
)


def rewrite_model(
    model: Model,
    target: Target,
    examples: Sequence[Mapping[str, Fact]] = (),
    random_mode: str = "seeded",
) -> Rewritten:
    """`examples` are the inputs at the profile's min, opt and max, where there is a profile."""

    def apply_rules(surgery: Surgery) -> Rewritten:
        context = Context(surgery, target, examples, random_mode)
        for rule in RULES:
            surgery.prune()
            rule(context)
        return context.finish()

    return edit(model.proto, model.folder, apply_rules)

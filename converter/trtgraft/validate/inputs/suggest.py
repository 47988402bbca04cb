"""Find ranges to suggest for a model that was given none, by trying likely ones on it."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.core.profile import resolve_profile
from trtgraft.core.range_request import Offer, RangeRequest
from trtgraft.core.shapes import Profile, Shape
from trtgraft.graph.io.load import Model
from trtgraft.graph.surgery import Surgery, op_of
from trtgraft.validate.inputs.roles import Role

_BATCH = (1, 2, 4)
_TOKENS = (1, 8, 64)
_IMAGES = (128, 224, 512)
_LADDER = (
    *(_TOKENS, (32, 64, 128), _IMAGES, (4000, 16000, 32000), (1, 1, 1)),
    *((size,) * 3 for size in (224, 256, 384, 512, 640, 3000)),
)
_RANKS = (2, 4, 3, 1)
_MOST_TRIES = 30
_MOST_ELEMENTS = 2**23  # In one input that is tried.


def find_offer(
    model: Model, options: Options, request: RangeRequest, accepts: Callable[[Profile], bool]
) -> Offer:
    """Return the first likely offer whose profile the model accepts, or else the likeliest."""
    offers = list({repr(offer): offer for offer in _offers(model, request)}.values())
    for offer in offers[:_MOST_TRIES]:
        with suppress(InputError):
            profile = resolve_profile(
                model.inputs, request.by_value, offer.added_to(options), [], ""
            )
            largest = max((math.prod(span.max) for span in profile.values()), default=0)
            if largest <= _MOST_ELEMENTS and accepts(profile):
                return offer
    return offers[0]


def _offers(model: Model, request: RangeRequest) -> Iterator[Offer]:
    surgery = Surgery(model.proto, model.folder)
    roles = {spec.name: Role(surgery, spec) for spec in model.inputs}
    has_past = any(role.is_cache for role in roles.values())
    is_image = any(
        op == "Conv" and len(r.spec.shape or "????") > 3
        for r in roles.values()
        for op, _ in r.operands
    )
    ranks: Shape = _RANKS if any(spec.shape is None for spec in request.missing) else _RANKS[:1]
    weights = (
        node.inputs[1]
        for r in roles.values()
        for node, i in r.uses
        if (op_of(node), i) == ("Conv", 0)
    )
    ranks = tuple(filter(None, (len(surgery.fact(w).shape or ()) for w in weights)))[:1] or ranks
    for batch in (_BATCH, (1, 1, 1)):
        for sizes in dict.fromkeys([_IMAGES] * is_image + [*_LADDER]):
            for rank in ranks:
                for past in ((0, *sizes[1:]), sizes, None) if has_past else (None,):
                    guess = partial(_guess, roles, request.by_value, rank, batch, sizes, past)
                    yield request.offer(guess, rank)


def _guess(
    roles: dict[str, Role],
    by_value: Collection[str],
    rank: int,
    batch: Shape,
    sizes: Shape,
    past: Shape | None,
    spec: TensorSpec,
    axis: int,
) -> Shape:
    """With a `past`, the model is taken to be a decoder, whose mask covers old and new tokens."""
    role, shape = roles[spec.name], spec.shape or (None,) * rank
    if spec.name in by_value:
        return sizes
    if fixed := _fixed_by_weights(role, axis, len(shape)):
        return (fixed,) * 3
    name = str(shape[axis] or "").lower()
    is_first = axis == 0 and len(shape) > 1 and not any(w in name for w in ("seq", "len", "time"))
    if "batch" in name or is_first:
        return batch
    if role.is_integer and len(shape) <= 2 and sizes[0] > 64:  # These are tokens beside an image.
        sizes = _TOKENS
    if past and "encoder" not in f"{name} {spec.name}":
        if role.is_cache:
            return past
        if role.is_mask and axis == len(shape) - 1:
            tokens = (r.spec.shape for r in roles.values() if r.is_integer and not r.is_mask)
            new = next((given[1] for given in tokens if given and len(given) == 2), None)
            added = (new,) * 3 if isinstance(new, int) else sizes
            return tuple(map(sum, zip(past, added, strict=True)))
    return sizes


def _fixed_by_weights(role: Role, axis: int, rank: int) -> int | None:
    """Return the number of channels or features that a layer which reads the input must get."""
    for node, index in role.uses:
        if index == 0 and op_of(node) in ("Conv", "MatMul") and node.inputs[0].name == role.name:
            weights = role.surgery.fact(node.inputs[1]).static_shape or ()
            if op_of(node) == "Conv" and axis == 1 and len(weights) > 1:
                return int(weights[1] * node.attrs.get("group", 1))
            if op_of(node) == "MatMul" and axis == rank - 1 and len(weights) == 2:
                return weights[0]
    return None

"""Compute a speech model's convolutions as products, whose kernels serve every length.

    Conv(x, w)  ->  MatMul(the windows of x, w)

On Hopper, TensorRT-RTX stops a run to compile each convolution anew for a shape that it has not
seen. Where the data decide the length, nearly every run has such a shape, and waits for seconds.

The products add in another order, and speech models magnify that. So, like compensation, this comes
after level `graph` has been judged.
"""

import math

import numpy as np

from trtgraft.core.target import COMPILES_EACH_LENGTH
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import infer
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.formulas.axes import known_size
from trtgraft.graph.formulas.constants import weights
from trtgraft.graph.formulas.kernels import kernel_and_bias
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.surgery import Surgery
from trtgraft.rewrites.context import Context, Outcome
from trtgraft.rewrites.lowering.layers.sliding import Slide, slides
from trtgraft.rewrites.lowering.sizes.defaults import largest_facts
from trtgraft.rewrites.optimise.convolutions import interleaved
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

_CONVOLUTIONS = ("Conv", "ConvTranspose")
_MOST_ELEMENTS = 2**28  # In the windows of one convolution, at the largest shapes.
_SWAP = (0, 2, 1)
_RULE, _WHY = "changing-lengths", "a product, or TensorRT compiles it again for each length"


def multiply_out_convolutions(program: Program, settings: Settings) -> Program | None:
    """Computes convolutions along one axis as products, in a model whose data decide a length."""
    if not (program.target.has_fault(COMPILES_EACH_LENGTH) and program.bounds):
        return None
    if not _convolves_a_length_from_data(program, settings):
        return None

    def change(surgery: Surgery) -> Program | None:
        largest = largest_facts(Context(surgery, settings))

        def taps_allowed(b: Builder) -> int:
            x = b.input(0)
            shape = largest.get(x.tensor.name, Fact()).static_shape or ()
            changes = len(shape) == len(x.fact.dims) == 3 and x.fact.static_shape is None
            return _MOST_ELEMENTS // max(math.prod(shape), 1) if changes else 0

        def as_plain(b: Builder) -> Outcome:
            return interleaved(b) if taps_allowed(b) else (None, "")

        def as_product(b: Builder) -> Outcome:
            return _product(b, taps_allowed(b)), _WHY

        plain = respelled(program, surgery, _RULE, {"ConvTranspose"}, as_plain)
        return respelled(plain or program, surgery, _RULE, {"Conv"}, as_product) or plain

    return edit(program.model, program.source.folder, change)


def _convolves_a_length_from_data(program: Program, settings: Settings) -> bool:
    """Such a length stays unknown even when the shape of every input is given."""
    read = [node.input[0] for node in program.model.graph.node if node.op_type in _CONVOLUTIONS]
    if not (read and settings.examples):
        return False
    facts = infer(program.model, settings.examples[-1])
    return any((facts.get(name, Fact()).shape or ())[2:] == (None,) for name in read)


def _product(b: Builder, most_taps: int) -> Value | None:
    if not (known := kernel_and_bias(b.surgery, b.node)) or known[0].shape[-1] > most_taps:
        return None
    (filters, channels, taps), groups = known[0].shape, b.attribute("group", 1)
    if groups > 1 and (groups, channels) != (filters, 1):
        return None
    x, kernel = b.input(0), known[0].transpose(2, 1, 0)
    (slide,) = slides(b, x, [taps])
    windows = _windows(b, b.Transpose(x, perm=_SWAP), slide)
    if groups > 1:
        terms = b.reshape(windows, [-1, taps, filters]).to(np.float32)
        terms *= weights(b, kernel[:, 0].astype(np.float32))
        rows = b.reduce("ReduceSum", terms, [1]).to(x.dtype)
    else:
        # With more than two axes, the builder moves the length last, and then the run may fail.
        matrix = weights(b, kernel.reshape(-1, filters))
        rows = b.MatMul(b.reshape(windows, [-1, taps * channels]), matrix)
    y = b.reshape(rows, [b.size(x, 0), slide.count, filters])
    return b.Transpose(y if known[1] is None else y + b.input(2), perm=_SWAP)


def _windows(b: Builder, steps: Value, slide: Slide) -> Value:
    """Take [batch, length, channels] to the values of each window, tap by tap."""
    if known_size(slide.before + slide.after) != 0:
        steps = b.Pad(steps, b.vector([0, slide.before, 0, 0, slide.after, 0]))
    if slide.kernel == slide.stride == 1:
        return steps
    return b.Gather(steps, (slide.taps(b) + slide.before).to(np.int32), axis=1)

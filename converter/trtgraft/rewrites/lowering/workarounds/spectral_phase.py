"""Guard the division in the phase of a spectrum, which is how exporters write atan2.

    Atan(im / re)  ->  Atan(im / Where(im == 0 and re == 0, 1, re))

Where a bin should be empty, ONNX Runtime leaves rounding noise in both parts. Under TF32 both can
cancel exactly, and the one NaN then spreads through the model.
"""

from trtgraft.graph.analysis.flow import MOVERS
from trtgraft.graph.builder import Builder
from trtgraft.graph.surgery import Tensor, op_of, past, producer
from trtgraft.rewrites.context import Context, Outcome


def guard_phases(context: Context) -> None:
    """Gives an empty bin of a Fourier transform the phase 0, as atan2 does, and not NaN."""

    def lower(b: Builder) -> Outcome:
        readers = {op_of(node) for node in b.node.outputs[0].outputs}
        if readers != {"Atan"} or not all(map(_is_of_a_spectrum, b.node.inputs)):
            return None, ""
        imaginary, real = b.input(0), b.input(1)
        empty = b.Equal(imaginary, 0) & b.Equal(real, 0)
        return imaginary / b.Where(empty, 1, real), "an empty bin has the phase 0"

    context.apply("phase", {"Div"}, lower)


def _is_of_a_spectrum(tensor: Tensor) -> bool:
    return producer(past(tensor, *MOVERS), "STFT", "DFT") is not None

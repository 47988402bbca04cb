"""Models that a blanket cast ruins, and a way to take a model through the precision pass."""

import os
from dataclasses import dataclass, replace

import numpy as np
import onnx

from tests.support import SOME_RTX, Proof, open_pipeline, parse
from trtgraft.commands import half
from trtgraft.commands.trial import Device
from trtgraft.core.precision import judged_as
from trtgraft.core.report import Latency
from trtgraft.core.target import RTX
from trtgraft.graph.protos import all_nodes
from trtgraft.pipeline.half import HalfGraphs
from trtgraft.trt.flavour import TF32_VARIABLE, import_tensorrt


def with_weights(text, opset=17, **shapes):
    """Each weight keeps the variance of what it multiplies."""
    model, random = parse(text, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
        values = (random.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


MASKED = with_weights(
    """(float[2,8,64] x, int64[2,1,8] mask) => (float[2,8,64] y)
    <float one = {1}, float least = {-3.4028235e38}> {
        q = MatMul(x, w)
        k = Transpose<perm = [0, 2, 1]>(x)
        scores = MatMul(q, k)
        seen = Cast<to = 1>(mask)
        hidden = Sub(one, seen)
        bias = Mul(hidden, least)
        masked = Add(scores, bias)
        p = Softmax<axis = -1>(masked)
        y = MatMul(p, x)
    }""",
    w=(64, 64),
)
VARIANCE = with_weights(
    """(float[4,64] x) => (float[4,64] y)
    <float gain = {900}, float two = {2}, float eps = {1e-12}> {
        h = MatMul(x, w)
        loud = Mul(h, gain)
        mean = ReduceMean<axes = [-1]>(loud)
        centred = Sub(loud, mean)
        square = Pow(centred, two)
        variance = ReduceMean<axes = [-1]>(square)
        padded = Add(variance, eps)
        deviation = Sqrt(padded)
        normal = Div(centred, deviation)
        y = MatMul(normal, w)
    }""",
    w=(64, 64),
)
PHASE = with_weights(
    """(float[1024,1] pitch) => (float[1024,64] y)
    <float base = {0.3}, float turn = {6.2831853}, int64 axis = {0}> {
        size = Abs(pitch)
        step = Add(size, base)
        cycles = CumSum(step, axis)
        phase = Mul(cycles, turn)
        wave = Sin(phase)
        y = MatMul(wave, w)
    }""",
    w=(1, 64),
)
RUINED = {"mask": MASKED, "variance": VARIANCE, "phase": PHASE}

# No rule can see that `back` cancels nearly all of `lifted`; only measuring finds it.
CANCELLING = with_weights(
    """(float[8,64] x) => (float[8,64] y) <float lift = {3000}> {
        a = MatMul(x, w)
        b = Tanh(a)
        c = MatMul(b, w)
        [lifting] lifted = Add(c, lift)
        [lowering] back = Sub(lifted, lift)
        d = MatMul(back, w)
        e = Relu(d)
        y = MatMul(e, w)
    }""",
    w=(64, 64),
)


@dataclass
class Halved(Proof):
    choice: object = None

    @property
    def kept(self):
        """Why each node is in FP32, by its first output."""
        why = {kept.node: kept.why for kept in self.report.types.kept}
        return {n.output[0]: why[n.name] for n in all_nodes(self.model.graph) if n.name in why}


def faults_of(checks):
    assert checks
    return [(c.case, o) for c in checks for o in c.outputs if o.verdict != "passed"]


def halve(model, folder, level="graph", precision="fp16", **options):
    """Cast, and require a pass in the emulation and, at level `engine`, on the GPU."""
    pipeline = open_pipeline(model, folder, precision=precision, **options)
    pipeline.report.precision = precision
    if level == "graph":
        graphs = HalfGraphs(pipeline, pipeline.rewrite(SOME_RTX), precision)
        final = graphs.adopt(choice := graphs.first_choice())
    else:
        rewritten = pipeline.rewrite_for(trt := import_tensorrt(RTX))
        pipeline.parse(trt, rewritten)
        pipeline.stop_at_blockers()
        final, choice, network = half.parse_in_half(pipeline, rewritten, trt)
    proof, run = (
        Halved(pipeline, final.model, choice=choice),
        pipeline.emulator(final.model, final, True),
    )
    assert not faults_of(pipeline.reference().check("emulation", run, judged_as(precision)))
    if level != "graph":
        proof.plan = pipeline.model.folder / "plan.engine"
        proof.manifest = replace(pipeline.build(network, final, proof.plan), choice=choice)
    if level == "engine":
        from trtgraft.runtime.loaded_engine import Engine

        proof.engine = Engine(proof.plan, proof.manifest)
        pipeline.check_engine(proof.engine, proof.manifest)
        assert not faults_of(pipeline.report.checks)
    return proof


@dataclass
class EmulatedDevice(Device):
    """Engines are really built, each in its own process; what they give is emulated."""

    half_ms: float = 1.0

    def load(self, built):
        self._check(built)
        tf32 = built.manifest.precision != "fp32"
        return built.pipeline.emulator(built.graph.model, built.graph, tf32)

    def time(self, built):
        self._check(built)
        return Latency({}, 1, *[self.half_ms if built.manifest.precision == "fp16" else 2.0] * 4)

    def _check(self, built):
        assert built.plan.stat().st_size
        strict = built.manifest.precision == "fp32"
        assert os.environ.get(TF32_VARIABLE) == ("0" if strict else None)

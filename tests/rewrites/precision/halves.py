"""Models that a blanket cast ruins, and a way to take a model through the precision pass."""

import os
from dataclasses import dataclass

import numpy as np
import onnx

from tests.support import SOME_RTX, Proof, convert, parse
from trtgraft.compiler.device import Device
from trtgraft.compiler.judge import judge_emulation
from trtgraft.core.report import Latency
from trtgraft.graph.protos import all_nodes
from trtgraft.rewrites.passes import CAST_TO_HALF
from trtgraft.rewrites.program import Program
from trtgraft.trt.flavour import TF32_VARIABLE
from trtgraft.validate.emulate import emulated
from trtgraft.validate.oracle import Oracle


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
    @property
    def choice(self):
        return self.result.recipe.choice

    @property
    def kept(self):
        """Why each node is in FP32, by its first output."""
        why = {kept.node: kept.why for kept in self.report.types.kept}
        return {n.output[0]: why[n.name] for n in all_nodes(self.model.graph) if n.name in why}


def faults_of(checks):
    assert checks
    return [(c.case, o) for c in checks for o in c.outputs if o.verdict != "passed"]


def emulation_of(model, workload, precision="fp16"):
    """The checks of a graph that has half tensors already, in place of the workload's own."""
    program = Program(workload.model, model, SOME_RTX, passes=(CAST_TO_HALF,))
    return judge_emulation(workload, program, precision).checks


def halve(model, folder, level="graph", precision="fp16", **options):
    """Cast, and require a pass in the emulation and, at level `engine`, on the GPU."""
    proof = Halved(**vars(convert(model, folder, level, precision=precision, **options)))
    checks = proof.result.at("emulation") or emulation_of(proof.model, proof.workload, precision)
    assert not faults_of(checks)
    assert level != "engine" or not faults_of(proof.result.at("engine"))
    return proof


@dataclass
class EmulatedDevice(Device):
    """Engines are really built, each in its own process; what they give is emulated."""

    half_ms: float = 1.0

    def load(self, artifact, toolchain, kernels):
        self._check(artifact)
        graph, _ = emulated(self.parsed(artifact), tf32=artifact.manifest.precision != "fp32")
        return Oracle(graph, artifact.plan.parent).run

    def time(self, artifact, toolchain, feeds):
        self._check(artifact)
        return Latency({}, 1, *[self.half_ms if artifact.manifest.precision == "fp16" else 2.0] * 4)

    def parsed(self, artifact):
        return onnx.load(artifact.plan.parent / "parsed.onnx", load_external_data=False)

    def _check(self, artifact):
        assert artifact.plan.stat().st_size
        strict = artifact.manifest.precision == "fp32"
        assert os.environ.get(TF32_VARIABLE) == ("0" if strict else None)

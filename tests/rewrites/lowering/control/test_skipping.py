"""Merged decoders, whose flag picks the first step or a step that reads the cache."""

import numpy as np
import onnx
import pytest

from tests.rewrites.trials import holds
from tests.support import parse
from trtgraft.graph.protos import all_nodes

WIDTH = 64


def attention(n, keys, mask=""):
    scores = f"t{n} = Transpose<perm = [0, 2, 1]>({keys}) s{n} = MatMul(x, t{n})"
    masked = f"m{n} = Add(s{n}, mask)" if mask else f"m{n} = Identity(s{n})"
    return f"{scores} {masked} p{n} = Softmax(m{n}) y{n} = MatMul(p{n}, {keys})"


def merged(inputs, first, later):
    model = parse(f"""(float[b,s,{WIDTH}] x, float[b,p,{WIDTH}] past, {inputs}, bool[1] cached)
        => (float[b,s,{WIDTH}] y, float[c,k,{WIDTH}] present) {{
        y, present = If(cached) <then_branch = later () => (y1, k1) {{ {later} }},
                                 else_branch = first () => (y0, k0) {{ {first} }}> }}""")
    weights = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) / WIDTH
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype("f"), "w"))
    return model


def products_outside_loops(model):
    products = (node for node in model.graph.node if node.op_type == "MatMul")
    return [node for node in products if "w" in node.input]


def test_a_later_step_does_not_project_the_encoders_output_again(level, tmp_path):
    first = f"k0 = MatMul(encoded, w) {attention(0, 'k0')}"
    later = f"{attention(1, 'past')} k1 = Constant<value = float[0,1,{WIDTH}] {{}}>()"
    model = merged(f"float[b,600,{WIDTH}] encoded", first, later)
    sizes = {"b": (1, 2), "s": (1, 3), "p": (0, 4)}
    proof = holds(model, tmp_path, level, sizes, lambda d: {"cached": [d.p > 1]}, trials=12)
    assert "Loop" in proof.ops and not products_outside_loops(proof.model)
    assert sum("w" in node.input for node in all_nodes(proof.model.graph)) == 1


@pytest.mark.parametrize("longest", [5, 1100])
def test_the_mask_of_a_later_step_does_not_break_the_first_ones_branch(longest, level, tmp_path):
    first = f"k0 = MatMul(x, w) {attention(0, 'k0', 'mask')}"
    later = f"n = MatMul(x, w) k1 = Concat<axis = 1>(past, n) {attention(1, 'k1', 'mask')}"
    model = merged("float[b,1,t] mask", first, later)

    def feeds(d):
        past = d.p * (d.p > 2)
        mask = d.floats(d.b, 1, past + d.s)
        return {"past": d.floats(d.b, past, WIDTH), "mask": mask, "cached": [past > 0]}

    dims = {"b": "1:1:2", "s": f"1:2:{longest}", "p": "0:3:6", "t": f"1:5:{longest + 6}"}
    sizes = {"b": (1, 2), "s": (1, 5), "p": (0, 6)}
    proof = holds(model, tmp_path, level, sizes, feeds, dims=dims, trials=12, validate=False)
    assert proof.ops.count("Loop") == (2 if longest > 5 else 0)

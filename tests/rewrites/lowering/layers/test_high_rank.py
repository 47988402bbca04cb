import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import model_of, noise
from tests.rewrites.trials import holds
from tests.support import convert
from trtgraft.core.errors import ConversionError

CUT = {"cut": [0, 2, 2, 2, -1, 2, 2, 2, 2, 2], "flat": [0, -1]}


def test_any_order_of_ten_axes(level, tmp_path):
    orders = [np.random.default_rng(seed).permutation(10).tolist() for seed in range(2)]
    nodes = [
        f"t{i} = Transpose<perm = {order}>(a) y{i} = Reshape(t{i}, flat)"
        for i, order in enumerate([*orders, list(range(10))[::-1]])
    ]
    model = model_of("float[n,h,256] x", ["a = Reshape(x, cut)", *nodes], 17, **CUT)
    holds(model, tmp_path, level, {"n": (1, 3), "h": (1, 3)}, trials=6)


def test_operators_between_the_reshapes(level, tmp_path):
    nodes = """a = Reshape(x, cut) b = Mul(a, gain) c = Softmax<axis = 4>(b)
        d = Concat<axis = -2>(c, b) e = Slice(d, starts, ends, axes) f = Unsqueeze(e, axes)
        g = Gather<axis = 2>(f, picks) m = ReduceMean(g, axes) h = Sub(g, m) y0 = Flatten<axis=3>(h)
        y1 = ReduceMax<keepdims = 0>(a, many) y2 = Shape(g)
        p, q = Split<axis = 3, num_outputs = 2>(a) t = Tile(q, times) y3 = Flatten(t)"""
    constants = {"starts": [1, -1], "ends": [4, 9], "axes": [8, 1], "picks": [[0], [0]]}
    constants |= {"gain": noise(2, 1, 1, 1, 2, 1, 1, 2, 1), "many": [1, 5, -1], "cut": CUT["cut"]}
    constants["times"] = [1, 2, 1, 3, 1, 1, 1, 1, 1, 1]
    model = model_of("float[n,h,256] x", nodes, 18, **constants)
    holds(model, tmp_path, level, {"n": (1, 3), "h": (1, 3)}, trials=6)


def test_another_operator_is_refused_with_the_way_out(tmp_path):
    nodes = "a = Reshape(x, cut) b = MatMul(a, a) y = Reshape(b, flat)"
    with pytest.raises(ConversionError, match="merge some with a Reshape"):
        convert(model_of("float[1,1,256] x", nodes, 17, **CUT), tmp_path, "build")

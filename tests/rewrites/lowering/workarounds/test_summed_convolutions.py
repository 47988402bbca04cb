import numpy as np
import pytest

from tests.rewrites.precision.halves import with_weights
from tests.rewrites.trials import holds
from tests.support import convert, prove
from trtgraft.core.target import RACES_ON_SHORTCUTS, RTX, Target
from trtgraft.graph.formulas.kernels import Convolution
from trtgraft.rewrites.lowering.workarounds import summed_convolutions

DIMS = "n=1:2:3,h=5:8:11"
SHORTCUTS = {
    "plain": "q = Conv<strides = [S, S]>(x, side)",
    "frozen norm": "c = Conv<strides = [S, S]>(x, side) m = Mul(gain, c) q = Add(m, gain)",
    "batch norm": """c = Conv<strides = [S, S]>(x, side) v = Abs(bias)
        q = BatchNormalization<epsilon = 0.1>(c, bias, bias, bias, v)""",
}


@pytest.fixture(autouse=True)
def _on_any_release(monkeypatch):
    known = Target.has_fault
    monkeypatch.setattr(Target, "has_fault", lambda t, f: f == RACES_ON_SHORTCUTS or known(t, f))


def bottleneck(shortcut, stride=1, width=8, side=None, shape="n,W,h,9"):
    text = f"""(float[{shape}] x) => (float[a,b,c,d] y) {{
        t = Conv<pads = [1, 1, 1, 1], strides = [S, S]>(x, first) r = Relu(t)
        p = Conv(r, last, bias) {shortcut} s = Add(p, q) y = Relu(s) }}"""
    wide = 4 * width
    shapes = {"first": (width, width, 3, 3), "last": (wide, width, 1, 1), "bias": (wide,)}
    shapes |= {"side": side or (wide, width, 1, 1), "gain": (wide, 1, 1)}
    text = text.replace("S, S", f"{stride}, {stride}").replace(",W,", f",{width},")
    return with_weights(text, **shapes)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("form", SHORTCUTS)
def test_a_projection_shortcut_joins_the_last_convolution(form, stride, level, tmp_path):
    model, sizes = bottleneck(SHORTCUTS[form], stride), {"n": (1, 3), "h": (5, 11)}
    proof = holds(model, tmp_path, level, sizes, trials=6)
    assert proof.ops.count("Conv") == 2 and "Add" not in proof.ops


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_shortcut_in_half_precision_is_joined_too(precision, level, tmp_path):
    model = bottleneck(SHORTCUTS["frozen norm"], stride=2)
    assert prove(model, tmp_path, level, dims=DIMS, precision=precision).ops.count("Conv") == 2


@pytest.mark.parametrize(
    ("shortcut", "side"),
    [
        ("g = GlobalAveragePool(x) q = Conv(g, side)", None),
        ("c = Conv(x, side) q = Relu(c)", None),
        ("q = Conv<group = 2>(x, side)", (32, 4, 1, 1)),
        ("q = Conv<pads = [1, 1, 1, 1]>(x, side)", (32, 8, 3, 3)),
        ("q = Conv(x, side)", (1, 8, 1, 1)),
    ],
    ids=["one pixel", "an activation", "groups", "a wider kernel", "one channel"],
)
def test_other_sums_stay(shortcut, side, tmp_path):
    assert "Add" in prove(bottleneck(shortcut, side=side), tmp_path, dims=DIMS).ops


def summed(body, inputs="float[2,4,8,8] x", opset=17):
    text = f"({inputs}) => (float[n,4,i,j] y) {{ {body} y = Add(p, q) }}"
    return with_weights(text, opset, w=(4, 4, 1, 1))


@pytest.mark.parametrize(
    ("inputs", "body", "dims"),
    [
        ("float[a,4,3,3] x, float[b,4,3,3] z", "p = Conv(x, w) q = Conv(z, w)", "a=1:2:4,b=1:2:4"),
        (
            "float[1,4,h,3] x",
            "p = Conv<strides = [2, 1]>(x, w) q = Conv<strides = [3, 1]>(x, w)",
            "h=1:2:4",
        ),
    ],
)
def test_a_sum_that_broadcasts_only_between_the_corners_stays(inputs, body, dims, tmp_path):
    assert "Add" in prove(summed(body, inputs), tmp_path, dims=dims).ops


def test_padding_that_skips_the_first_pixels_is_kept(tmp_path):
    conv = 'Conv<strides = [4, 4], auto_pad = "SAME_UPPER">'
    holds(summed(f"r = Relu(x) p = {conv}(x, w) q = {conv}(r, w)"), tmp_path, trials=2)


def test_an_identity_shortcut_is_not_computed_twice(tmp_path):
    assert (
        "Add"
        in prove(summed("p = Conv(x, w) r = Relu(p) t = Conv(r, w) q = Conv(t, w)"), tmp_path).ops
    )


def test_nor_is_one_that_comes_through_an_identity(tmp_path):
    body = "c = Conv(x, w) p = Identity(c) r = Relu(c) q = Conv(r, w)"
    assert "Add" in prove(summed(body), tmp_path).ops


def test_pieces_of_one_tensor_are_not_joined_again(tmp_path):
    body = "a, b = Split<axis = 1>(x) p = Conv(a, w) q = Conv(b, w)"
    assert "Concat" not in prove(summed(body, "float[2,8,3,3] x"), tmp_path).ops


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_an_old_opset_is_raised(opset, tmp_path):
    body = "r = Relu(x) p = Conv<strides = [2, 2]>(x, w) q = Conv<strides = [2, 2]>(r, w)"
    assert "Add" not in holds(summed(body, opset=opset), tmp_path, trials=2).ops


@pytest.mark.parametrize(("weight", "scale"), [(100, 1000), (1e-3, 1e-4)])
def test_a_scale_is_not_folded_past_the_range_of_fp16(weight, scale):
    conv = Convolution(None, np.full((2, 3, 1, 1), weight, np.float16), np.zeros(2, np.float16))
    assert conv.then(scale, 0) is None and conv.then(0.3, 1) is not None


def test_level_graph_judges_the_joined_convolution(tmp_path, monkeypatch):
    monkeypatch.setattr(summed_convolutions, "_pixels_read", lambda b, c: -b.value(c.inputs[0]))
    model = summed("r = Relu(x) p = Conv(x, w) q = Conv(r, w)")
    assert not convert(model, tmp_path).report.passed


@pytest.mark.parametrize(("kept", "count"), [((), 2), ("Conv_q", 3)])
def test_half_precision_joins_them_unless_one_is_kept_in_fp32(kept, count, level, tmp_path):
    options = {"dims": DIMS, "precision": "fp16", "keep_fp32": kept}
    proof = prove(bottleneck(SHORTCUTS["plain"]), tmp_path, level, **options)
    assert proof.ops.count("Conv") == count


def test_only_the_release_that_runs_on_hopper_has_the_fault(monkeypatch):
    monkeypatch.undo()
    assert [Target(RTX, v).has_fault(RACES_ON_SHORTCUTS) for v in ("1.6", "1.7")] == [True, False]


@pytest.mark.gpu
def test_every_run_of_a_resnet_block_gives_the_same_values(tmp_path):
    model = bottleneck(SHORTCUTS["plain"], width=64, shape="2,W,64,80")
    proof, rng = prove(model, tmp_path, "engine"), np.random.default_rng(0)
    feeds = {"x": rng.normal(size=(2, 64, 64, 80)).astype(np.float32)}
    assert len({proof.run(feeds)["y"].tobytes() for _ in range(60)}) == 1

import numpy as np
import pytest

from tests.rewrites.precision.halves import with_weights
from tests.rewrites.trials import holds
from tests.support import prove
from trtgraft.core.target import RACES_ON_SHORTCUTS, RTX, Target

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


def test_a_sum_that_broadcasts_only_between_the_corners_stays(tmp_path):
    text = """(float[a,4,3,3] x, float[b,4,3,3] z) => (float[n,4,3,3] y) {
        p = Conv(x, w) q = Conv(z, w) y = Add(p, q) }"""
    model = with_weights(text, w=(4, 4, 1, 1))
    assert "Add" in prove(model, tmp_path, dims="a=1:2:4,b=1:2:4").ops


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

import numpy as np
import onnx
import pytest

from tests.rewrites.lowering.layers.forms import like_the_specification, lowered, model_of, noise
from tests.support import prove

DIMS = {"b": "1:2:3", "n": "1:4:6", "p": "1:3:9"}
ATTRIBUTES = [
    "is_causal = 0",
    "is_causal = 1, scale = 0.3",
    "softcap = 0.5, qk_matmul_output_mode = 1",
    "is_causal = 1, left_window_size = 1, qk_matmul_output_mode = 2",
    "left_window_size = 0, right_window_size = 2, qk_matmul_output_mode = 3",
]
MASKS = {
    "none": None,
    "boolean": noise(2, 1, 3, 7) > 0.2,
    "additive": noise(4, 3, 7),
    "short": noise(3, 5),
    "a row wholly masked": np.arange(21).reshape(3, 7) > 8,
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("cache", ["", "past_k, past_v", ", , lengths"])
def test_masks_caches_and_windows(mask, cache, tmp_path):
    if "lengths" in cache and onnx.__version__.startswith("1.23."):
        pytest.skip("its onnx.reference passes an omitted output on as an omitted input")
    new = 2 if "past" in cache else 7
    feeds = {"q": noise(2, 4, 3, 8), "k": noise(2, 2, new, 8, seed=1), "v": noise(2, 2, new, 6)}
    inputs = "float[b,4,n,8] q, float[b,2,m,8] k, float[b,2,m,6] v"
    constants = {"past_k": noise(2, 2, 5, 8), "past_v": noise(2, 2, 5, 6), "lengths": [2, 5]}
    if MASKS[mask] is not None:
        constants["mask"] = MASKS[mask]
    operands = f"q, k, v, {'mask' * ('mask' in constants)}, {cache}".rstrip(", ")
    outputs = "y{0}, , , y{0}s" if "lengths" in cache else "y{0}, y{0}k, y{0}v, y{0}s"
    nodes = [f"{outputs.format(i)} = Attention<{a}>({operands})" for i, a in enumerate(ATTRIBUTES)]
    like_the_specification(model_of(inputs, nodes, 25, **constants), tmp_path, feeds)


def test_a_decoder_step_with_dynamic_sizes(level, tmp_path):
    inputs = """float[b,n,32] q, float[b,n,16] k, float[b,n,16] v,
        float[b,2,p,8] past_k, float[b,2,p,8] past_v"""
    node = """y0, y1, y2 = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>
        (q, k, v, , past_k, past_v)"""
    lowered("Attention", model_of(inputs, node, 23), tmp_path, level, dims=DIMS)


def test_a_padded_cache_with_dynamic_sizes(level, tmp_path):
    inputs = "float[b,2,n,8] q, float[b,2,m,8] k, float[b,1,n,m] mask, int64[b] lengths"
    model = model_of(inputs, "y = Attention(q, k, k, mask, , , lengths)", 24)
    feeds = [
        {"q": noise(b, 2, n, 8), "k": noise(b, 2, m, 8), "mask": noise(b, 1, n, m)}
        | {"lengths": np.arange(b) + 2}
        for b, n, m in ((1, 1, 4), (3, 2, 9))
    ]
    lowered("Attention", model, tmp_path, level, inputs=feeds)


HALVES = "float16[1,4,16,64] q, float16[1,2,32,64] k, float16[1,2,32,64] v"


def test_the_fused_layer_is_kept_where_it_builds(level, tmp_path):
    nodes = "inner = Attention<is_causal = 1>(q, k, k) y = Attention(inner, v, v, mask)"
    model = model_of(HALVES, nodes, 23, mask=np.arange(512).reshape(16, 32) > 70)
    feeds = {"q": noise(1, 4, 16, 64), "k": noise(1, 2, 32, 64), "v": noise(1, 2, 32, 64, seed=1)}
    proof = prove(model, tmp_path, level, inputs=feeds)
    assert proof.ops.count("Attention") == 2
    assert not proof.run(feeds)["y"][:, :, :2].any()


def test_two_that_share_their_inputs_build(level, tmp_path):
    nodes = "y0 = Attention(q, k, v) y1 = Attention<is_causal = 1>(q, k, v)"
    assert prove(model_of(HALVES, nodes, 23), tmp_path, level).ops.count("Attention") == 1


def test_queries_that_are_also_the_keys_build(level, tmp_path):
    model = model_of("float16[n,2,4,64] x", "y = Attention(x, x, x)", 23)
    assert "Attention" not in prove(model, tmp_path, level, dims={"n": "2:3:5"}).ops


@pytest.mark.skipif(not onnx.defs.has("LinearAttention"), reason="this release of ONNX lacks it")
@pytest.mark.parametrize(
    ("update", "gates"),
    [("linear", ""), ("gated", ", wide"), ("delta", ", , beta"), ("gated_delta", ", decay, beta")],
)
def test_linear_attention(update, gates, tmp_path):
    node = f"""y0, y1 = LinearAttention<q_num_heads = 4, kv_num_heads = 2, update_rule = "{update}">
        (q, k, v, state{gates})"""
    widths = {"q": 12, "k": 6, "v": 10, "wide": 6, "decay": 2, "beta": 2}
    inputs = ", ".join(f"float[b,5,{width}] {name}" for name, width in widths.items())
    feeds = {name: noise(2, 5, width, seed=len(name)) for name, width in widths.items()}
    opset = onnx.defs.get_schema("LinearAttention").since_version
    model = model_of(inputs, node, opset, state=noise(2, 2, 3, 5))
    like_the_specification(model, tmp_path, feeds)

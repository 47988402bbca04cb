import numpy as np
import pytest

from tests.rewrites.lowering.numeric.models import check, floats, integers, model_of
from tests.support import lowered
from trtgraft.core.errors import ConversionError

KEPT = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
CONSTANTS = {
    **{name: floats(8, seed=n) for n, name in enumerate(("gamma", "beta", "bias"))},
    "w": floats(8, 8),
    "qkv": floats(8, 24),
    "qkv_bias": floats(24),
    "cos": floats(16, 2),
    "sin": floats(16, 2, seed=1),
    "codes": integers("int8", 8, 24) // 2,
    "words": floats(9, 8),
    "places": floats(7, 8),
    "segments": floats(2, 8),
    "scale": np.float32(0.01),
    "zero": np.uint8(120),
    "wz": np.int8(0),
}
INPUTS = {
    **{name: floats(2, 5, 8, seed=n) for n, name in enumerate(("x", "k", "v"))},
    "kept": KEPT,
    "ends": KEPT.sum(1, np.int32),
    "spans": np.array([5, 4, 0, 1], np.int32),
    "grid": (floats(2, 5, 5) > -0.5).astype(np.int32),
    "prior": floats(1, 2, 5, 5),
    "past": floats(2, 2, 2, 3, 4),
    "ks": floats(2, 2, 3, 4),
    "vs": floats(2, 2, 3, 4) / 2,
    "ids": (integers("uint8", 2, 5) % 9).astype(np.int32),
    "q": integers("uint8", 2, 5, 8),
    "positions": np.arange(10).reshape(2, 5),
    "start": np.array([3]),
    "heads": floats(2, 2, 5, 4),
    "rows": floats(5, 8),
}
NODES = [
    "y = Gelu(x)",
    "y = BiasGelu(x, bias)",
    "y = FastGelu(x, bias)",
    "y = QuickGelu<alpha = 1.5>(x)",
    "y = FusedMatMul<transB = 1, alpha = 0.5>(x, k)",
    "y = FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, k)",
    'y = FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(rows, w, bias)',
    'y, "", "", z = SkipLayerNormalization<epsilon = 0.01>(x, k, gamma, beta, bias)',
    'y, "", "", z = SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, k, gamma, bias)',
    "y, n, z = EmbedLayerNormalization(ids, kept, words, places, segments, gamma, beta, kept)",
    'y, n = EmbedLayerNormalization(ids, "", words, places, "", gamma, beta, "", kept)',
    "y = Attention<num_heads = 2>(x, qkv, qkv_bias, ends)",
    "y = Attention<num_heads = 2>(x, qkv, qkv_bias, spans)",
    "y = Attention<num_heads = 2, mask_filter_value = -2.0>(x, qkv, qkv_bias, grid)",
    'y = Attention<num_heads = 2, unidirectional = 1>(x, qkv, qkv_bias, kept, "", prior)',
    "y = Attention<num_heads = 2, scale = 0.3, qkv_hidden_sizes = [6, 6, 12]>(x, qkv, qkv_bias)",
    'y, z = Attention<num_heads = 2, unidirectional = 1>(x, qkv, qkv_bias, "", past)',
    "y = QAttention<num_heads = 2>(q, codes, qkv_bias, scale, scale, ends, zero, wz)",
    "y = MultiHeadAttention<num_heads = 2>(x, k, v, qkv_bias, kept, prior)",
    "y = MultiHeadAttention<num_heads = 2>(x, heads, heads)",
    'y, z, u = MultiHeadAttention<num_heads=2, unidirectional=1>(x, k, v, "", "", "", ks, vs)',
    "y = RotaryEmbedding(x, positions, cos, sin)",
    "y = RotaryEmbedding<interleaved = 1>(heads, start, cos, sin)",
    "y = RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 4>(x, positions, cos, sin)",
]


def parts_of(node, suffix=""):
    outputs, call = node.split(" = ", 1)
    names = [name if name == '""' else name + suffix for name in outputs.split(", ")]
    kinds = {name: "int32" if name[0] == "n" else "float32" for name in names if name != '""'}
    operands = call.rpartition("(")[2].rstrip(")").split(", ")
    inputs = {name: INPUTS[name] for name in operands if name in INPUTS}
    return f"{', '.join(names)} = com.microsoft.{call}", inputs, kinds


@pytest.mark.parametrize("dynamic", [None, {5: "length"}])
@pytest.mark.parametrize("node", NODES)
def test_each_form(node, dynamic, tmp_path):
    proof = check(tmp_path, "graph", *parts_of(node), opset=13, dynamic=dynamic, **CONSTANTS)
    assert not any(node.domain for node in proof.model.graph.node)


def test_all_forms_build(level, tmp_path):
    bodies, inputs, outputs = zip(*(parts_of(n, str(i)) for i, n in enumerate(NODES)), strict=True)
    inputs, outputs = (
        {k: v for part in parts for k, v in part.items()} for parts in (inputs, outputs)
    )
    check(tmp_path, level, "\n".join(bodies), inputs, outputs, dynamic={5: "length"}, **CONSTANTS)


@pytest.mark.parametrize(
    "activation",
    [
        '"Relu"',
        '"Clip", activation_params = [-0.2, 0.5]',
        '"HardSigmoid", activation_params = [0.3, 0.4]',
    ],
)
def test_a_convolution_with_its_residual(activation, tmp_path):
    body = (
        f"y = com.microsoft.FusedConv<activation = {activation}, pads = [1, 1, 1, 1]>(x, w, b, x)"
    )
    check(tmp_path, "graph", body, {"x": floats(1, 2, 4, 4)}, w=floats(2, 2, 3, 3), b=floats(2))


def test_quantised_embeddings(tmp_path):
    tables = ("words", "places", "segments", "gamma", "beta")
    codes = {name: integers("uint8", *CONSTANTS[name].shape, seed=len(name)) for name in tables}
    codes |= {f"s{n}": np.float32(0.01 + n / 100) for n in range(5)}
    codes |= {f"z{n}": np.uint8(100 + n) for n in range(5)}
    body = f"""y, n = com.microsoft.QEmbedLayerNormalization
        (ids, kept, {", ".join(tables)}, kept, s0, s1, s2, s3, s4, z0, z1, z2, z3, z4)"""
    inputs = {"ids": INPUTS["ids"], "kept": KEPT}
    check(tmp_path, "graph", body, inputs, {"y": "float32", "n": "int32"}, **codes)


def grouped_attention(options, new, lengths, level, folder):
    past = max(lengths) - new
    inputs = {"q": floats(2, new, 64), "k": floats(2, new, 32), "v": floats(2, new, 32, seed=1)}
    inputs |= {"ks": floats(2, 2, past, 16), "vs": floats(2, 2, past, 16, seed=1)}
    inputs |= {"last": np.int32(lengths) - 1, "total": np.int32(max(lengths))}
    body = f"""y, z, u = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{options}>
        (q, k, v, ks, vs, last, total, cos, sin)"""
    tables = {"cos": floats(16, 8), "sin": floats(16, 8, seed=1)}
    check(folder, level, body, inputs, dict.fromkeys("yzu", "float32"), **tables)


@pytest.mark.parametrize(("new", "lengths"), [(5, [5, 5]), (1, [7, 4])])
@pytest.mark.parametrize(
    "options",
    ["", ", do_rotary = 1, rotary_interleaved = 1", ", local_window_size = 2, softcap = 0.5"],
)
def test_grouped_attention(options, new, lengths, tmp_path):
    grouped_attention(options, new, lengths, "graph", tmp_path)


def test_grouped_attention_builds(level, tmp_path):
    grouped_attention(", do_rotary = 1", 1, [7, 4], level, tmp_path)


def test_an_opset_is_raised_around_an_operator_that_onnx_lacks(level, tmp_path):
    body = """n = SimplifiedLayerNormalization<epsilon = 0.01, axis = -1>(x, gamma)
        y = com.microsoft.SkipLayerNormalization(n, x, gamma, beta)"""
    check(tmp_path, level, body, {"x": INPUTS["x"]}, opset=12, **CONSTANTS)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y, counts, more = com.microsoft.Unique(x)", "takes it for the standard Unique"),
        ("y = com.microsoft.RotaryEmbedding<is_packed_batching = 1>(x, p, c, c)", "packed"),
        ("y = com.microsoft.nchwc.Conv(x, c)", "ORT_ENABLE_EXTENDED"),
    ],
)
def test_a_vendor_operator_never_passes_for_the_standard_one(node, reason, tmp_path):
    model = model_of(node, {"x": INPUTS["x"]}, {"y": "float32"}, p=[0], c=CONSTANTS["cos"])
    with pytest.raises(ConversionError, match=reason):
        lowered(model, tmp_path)

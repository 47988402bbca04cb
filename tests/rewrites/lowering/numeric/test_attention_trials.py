"""The attention rules, with queries, keys, caches and masks whose lengths move independently."""

import numpy as np
import onnx
import pytest

from tests.rewrites.trials import holds

SIZES = {"n": (1, 3), "q": (1, 7), "k": (1, 7), "p": (0, 5), "t": (1, 12), "m": (1, 6)}
SHAPES = {
    "x": "float[n,q,32]",
    "keys": "float[n,k,32]",
    "values": "float[n,k,32]",
    "heads": "float[n,2,k,16]",
    "past_k": "float[n,2,p,16]",
    "past_v": "float[n,2,p,16]",
    "past": "float[2,n,2,p,16]",
    "mask": "int32[n,t]",
    "grid": "int32[n,q,t]",
    "ends": "int32[n]",
    "spans": "int32[m]",
    "prior": "float[n,2,q,t]",
    "flags": "bool[n,1,q,t]",
    "lengths": "int64[n]",
    "positions": "int64[n,q]",
    "last": "int32[n]",
    "total": "int32",
}
RANDOM = np.random.default_rng(0)
CONSTANTS = {
    name: RANDOM.uniform(-0.5, 0.5, shape).astype(np.float32)
    for name, shape in {
        "w": (32, 96),
        "bias": 96,
        "cos": (16, 8),
        "sin": (16, 8),
        "sink": 2,
    }.items()
}


def model_of(body, opset=18, **shapes):
    shapes, words = SHAPES | shapes, body.replace("(", " ").replace(")", " ").replace(",", " ")
    inputs = ", ".join(f"{shape} {name}" for name, shape in shapes.items() if name in words.split())
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header} model ({inputs}) => () {{ {body} }}")
    for name in model.graph.node[-1].output:
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    used = (name for name in CONSTANTS if name in words.split())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(CONSTANTS[n], n) for n in used)
    return model


def masks(draw, total):
    """Padding at either end, or holes. A row that hides every key has no one right answer."""
    mask, grid = draw.integers(0, 1, draw.n, total), draw.integers(0, 1, draw.n, draw.q, total)
    mask[:, 0] = grid[:, :, 0] = 1
    ends = draw.integers(1, total, draw.n)
    return {
        "mask": mask,
        "grid": grid,
        "ends": ends,
        "spans": np.concatenate([ends, ends * 0]),
        "prior": draw.floats(draw.n, 2, draw.q, total),
        "flags": draw.integers(0, 1, draw.n, 1, draw.q, total),
        "lengths": ends,
        "positions": draw.integers(0, 15, draw.n, draw.q),
    }


def check(body, folder, level="graph", opset=18):
    def feeds(draw):
        new = draw.k if "keys" in body or "heads, " in body else draw.q
        return masks(draw, new + draw.p * ("past" in body))

    shapes = {} if "past" in body or "keys" not in body else {"mask": "int32[n,k]"}
    holds(model_of(body, opset, **shapes), folder, level, SIZES, feeds, tolerance=1e-4)


CAUSAL = "com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>"
FUSED = "com.microsoft.Attention<num_heads = 2, unidirectional = 1>"


def test_causal_attention_with_more_keys_than_queries(level, tmp_path):
    check(f'y = {CAUSAL}(x, keys, values, "", mask)', tmp_path, level)


@pytest.mark.parametrize(
    "body",
    [
        f"y = {CAUSAL}(x, keys, values, bias)",
        f'y = {CAUSAL}(x, heads, heads, "", ends)',
        f'y, a, b = {CAUSAL}(x, keys, values, bias, grid, "", past_k, past_v)',
        f'y, a, b = {CAUSAL}(x, keys, values, "", "", prior, past_k, past_v)',
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, heads, heads, bias, mask, prior)",
        f"y, a = {FUSED}(x, w, bias, mask, past)",
        f'y = {FUSED}(x, w, bias, spans, "", prior)',
        "y, a = com.microsoft.Attention<num_heads = 2, scale = 0.3>(x, w, bias, grid, past)",
        "y = com.microsoft.RotaryEmbedding<interleaved = 1>(x, positions, cos, sin)",
    ],
)
def test_a_fused_operator(body, tmp_path):
    check(body, tmp_path)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "call",
    [
        "y = {}(x, keys, values)",
        "y = {}(x, keys, values, flags)",
        "y, a, b = {}(x, keys, values, prior, past_k, past_v)",
        'y = {}(x, keys, values, "", "", "", lengths)',
    ],
)
def test_the_standard_operator(call, causal, tmp_path):
    node = f"Attention<q_num_heads = 2, kv_num_heads = 2, is_causal = {causal}, softcap = 3.0>"
    check(call.format(node), tmp_path, opset=24)


GROUPED = """y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1{}>
    (x, keys, values, past_k, past_v, last, total{})"""
ONE_GROUP = dict.fromkeys(["keys", "values"], "float[n,q,16]")
ONE_GROUP |= dict.fromkeys(["past_k", "past_v"], "float[n,1,p,16]")
FROM_THE_MASK = "s = Shape<start = 1>(mask) c = Cast<to = 6>(s) total = Squeeze(c) "


def lengths_in_a_cache(draw, may_grow=False):
    """A prompt, a step of rows of unlike lengths, or more tokens for a lone row."""
    total = draw.among([draw.q, draw.integers(draw.q, 12), draw.p + draw.q])
    fits = total <= draw.p or (may_grow and total == draw.p + draw.q)
    if not fits or (total > draw.q > 1 and draw.n > 1):
        return None
    last = draw.integers(0, total - 1, draw.n) if draw.q == 1 else np.full(draw.n, total - 1)
    return {"last": last, "total": total, "mask": np.ones((draw.n, total))}


@pytest.mark.parametrize(
    ("options", "tables"),
    [("", ""), (", do_rotary = 1, local_window_size = 3, softcap = 2.0", ", cos, sin")],
)
def test_a_cache_grows_only_when_the_total_outruns_it(options, tables, level, tmp_path):
    model = model_of(FROM_THE_MASK + GROUPED.format(options, tables), **ONE_GROUP)
    del model.graph.input[-1]  # `total` is computed.
    sizes = SIZES | {"q": (1, 3), "p": (1, 9)}
    holds(model, tmp_path, level, sizes, lambda d: lengths_in_a_cache(d, True), None, 1e-4, 60)


def test_a_fixed_cache_of_which_the_model_says_nothing(level, tmp_path):
    fixed = dict.fromkeys(["past_k", "past_v"], "float[n,1,6,16]")
    model, sizes = model_of(GROUPED.format("", ""), **ONE_GROUP | fixed), {"p": (6, 6)}
    sizes |= {"n": (1, 2), "q": (1, 3)}
    holds(model, tmp_path, level, sizes, lambda d: lengths_in_a_cache(d, True), None, 1e-4, 40)


def test_a_cache_that_is_declared_to_keep_its_length(level, tmp_path):
    model = model_of(GROUPED.format("", ""), **ONE_GROUP)
    for output in model.graph.output[1:]:
        output.type.CopyFrom(next(x.type for x in model.graph.input if x.name == "past_k"))
    sizes = SIZES | {"q": (1, 3), "p": (4, 12)}
    holds(model, tmp_path, level, sizes, lengths_in_a_cache, tolerance=1e-4, trials=60)


@pytest.mark.parametrize(
    ("options", "more"),
    [(", smooth_softmax = 1", ""), ("", ', "", "", "", "", sink'), (", causal = 0", "")],
)
def test_sinks_and_attention_in_both_directions(options, more, tmp_path):
    model = model_of(FROM_THE_MASK + GROUPED.format(options, more), **ONE_GROUP)
    del model.graph.input[-1]
    sizes = SIZES | {"q": (1, 3), "p": (1, 9)}
    holds(model, tmp_path, "graph", sizes, lambda d: lengths_in_a_cache(d, True), None, 1e-4, 60)

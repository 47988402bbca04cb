"""Small decoders, in each of the ways in which exporters place the new tokens after the cache."""

import numpy as np
from onnx.numpy_helper import from_array
from onnxruntime import InferenceSession

from tests.rewrites.precision.halves import with_weights
from trtgraft.compiler.on_cpu import cpu_runner
from trtgraft.core.carrier import HostCarrier
from trtgraft.core.session import Session

WORDS, POSITIONS = 11, 40
_CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 five = {5},
    int64[1] a0 = {0}, int64[1] a1 = {1}, int64[2] a12 = {1, 2}, int64[4] heads = {0, 0, 1, 16},
    int64[3] flat = {0, 0, 16}, float none = {0}, float least = {-1e9}, int32 one32 = {1},
    int64[1] far_end = {99}"""
_SIZES = """ids_shape = Shape(input_ids)  S = Gather(ids_shape, one)  S1 = Unsqueeze(S, a0)
    past_shape = Shape(old_k)  P = Gather(past_shape, two)  P1 = Unsqueeze(P, a0)
    T = Add(P, S)  T1 = Unsqueeze(T, a0)"""
_PLACES = {
    "range": "at = Range(P, T, one)  where = Gather(table, at)",
    "offset": "from0 = Range(zero, S, one)  at = Add(from0, P)  where = Gather(table, at)",
    "slice": "where = Slice(table, P1, T1, a0)",
    "input": "where = Gather(table, position_ids)",
}
_AGES = """keys = Range(zero, T, one)  queries = Range(P, T, one)  column = Unsqueeze(queries, a1)
    age = Sub(column, keys)  is_past = GreaterOrEqual(age, zero)"""
_CAUSAL = {
    "compare": f"{_AGES}  causal = Where(is_past, none, least)",
    "window": f"""{_AGES}  is_near = Less(age, five)  seen = And(is_past, is_near)
        causal = Where(seen, none, least)""",
    "alibi": f"{_AGES}  far = Cast<to = 1>(age)  slope = Neg(far)"
    "  causal = Where(is_past, slope, least)",
    "concat": """square = Concat<axis = 0>(S1, S1)  wide = Concat<axis = 0>(S1, P1)
        full = Expand(least, square)  corner = Trilu<upper = 1>(full, one)
        before = Expand(none, wide)  causal = Concat<axis = 1>(before, corner)""",
    "table": "rows = Slice(triangle, P1, T1, a0)  causal = Slice(rows, a0, T1, a1)",
    "from the end": f"""{_AGES}  back = Neg(T1)  slope = Slice(ramp, back, far_end)
        causal = Where(is_past, slope, least)""",
    "trilu": """oblong = Concat<axis = 0>(S1, T1)  full = Expand(least, oblong)
        diagonal = Add(P, one)  causal = Trilu<upper = 1>(full, diagonal)""",
    "nothing": "causal = Identity(none)",
    # The cache's length scales the scores, which is neither a size nor a position.
    "scaled": f"""{_AGES}  stretched = Mul(age, T)  far = Cast<to = 1>(stretched)
        slope = Sin(far)  causal = Where(is_past, slope, least)""",
}
_PADDING = """real = Cast<to = 9>(attention_mask)  real4 = Unsqueeze(real, a12)
    bias = Where(real4, causal, least)"""
_BY_HEAD = " ".join(
    f"{x}4 = Reshape({x}3, heads)  {x} = Transpose<perm = [0, 2, 1, 3]>({x}4)" for x in "qkv"
)
_JOINED = "o4 = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(o4, flat)"
_ATTENTION = {
    "spelled": f"""{_BY_HEAD}  all_k = Concat<axis = 2>(old_k, k)
        all_v = Concat<axis = -2>(old_v, v)  kt = Transpose<perm = [0, 1, 3, 2]>(all_k)
        raw = MatMul(q, kt)  scores = Add(raw, bias)  shares = Softmax(scores)
        o = MatMul(shares, all_v)  {_JOINED}""",
    "operator": f"{_BY_HEAD}  o, all_k, all_v = Attention(q, k, v, bias, old_k, old_v)  {_JOINED}",
    "multi-head": """mask32 = Cast<to = 6>(attention_mask)
        y, all_k, all_v = com.microsoft.MultiHeadAttention<num_heads = 1, unidirectional = 1>(
            q3, k3, v3, "", mask32, "", old_k, old_v)""",
    "grouped": """sums = ReduceSum<keepdims = 0>(attention_mask, a1)  sums32 = Cast<to = 6>(sums)
        last = Sub(sums32, one32)  mask_shape = Shape(attention_mask)
        total = Gather(mask_shape, one)  total32 = Cast<to = 6>(total)
        y, all_k, all_v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
            q3, k3, v3, old_k, old_v, last, total32)""",
}


def decoder(places="range", causal="compare", attention="spelled", masked=True, tokens="new"):
    """Nothing in the names of its caches says that they belong together."""
    inputs = [f"int64[batch,{tokens}] input_ids", *["int64[batch,total] attention_mask"] * masked]
    inputs += [f"int64[batch,{tokens}] position_ids"] * (places == "input")
    inputs += [f"float[batch,1,past,16] old_{x}" for x in "kv"]
    outputs = [f"float[batch,{tokens},{WORDS}] logits"]
    outputs += [f"float[batch,1,total,16] all_{x}" for x in "kv"]
    opset = 23 if attention == "operator" else 17
    text = f"""<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>
        decoder ({", ".join(inputs)}) => ({", ".join(outputs)}) <{_CONSTANTS}> {{
        {_SIZES}  {_PLACES[places]}  {_CAUSAL[causal]}
        {_PADDING if masked else "bias = Identity(causal)"}
        words = Gather(embedding, input_ids)  sum = Add(words, where)  x = Mul(sum, gain)
        q3 = MatMul(x, wq)  k3 = MatMul(x, wk)  v3 = MatMul(x, wv)
        {_ATTENTION[attention]}  logits = MatMul(y, head) }}"""
    shapes = {"embedding": (WORDS, 16), "table": (POSITIONS, 16), "head": (16, WORDS)}
    model = with_weights(text, **shapes, **dict.fromkeys(("wq", "wk", "wv"), (16, 16)))
    triangle = np.triu(np.full((POSITIONS, POSITIONS), -1e9, np.float32), 1)
    ramp = np.linspace(-4, 0, 12, dtype=np.float32)
    for name, values in {"triangle": triangle, "ramp": ramp, "gain": np.float32(2)}.items():
        model.graph.initializer.append(from_array(np.asarray(values), name))
    return model


def session_of(proof):
    """On the engine if it runs here, else on the rewritten graph."""
    if proof.engine:
        return proof.engine.session()
    workload, state = proof.workload, proof.workload.state
    carrier = HostCarrier(state, cpu_runner(proof.result.program))
    return Session(state, workload.model.inputs, workload.model.outputs, workload.profiles, carrier)


def in_one_run(model, ids, mask=None):
    """Return the logits that ONNX Runtime gives for all the tokens at once, with no cache."""
    session = InferenceSession(model.SerializeToString())
    mask = np.ones_like(ids) if mask is None else mask
    empty = np.zeros((len(ids), 1, 0, 16), np.float32)
    feeds = {"input_ids": ids, "attention_mask": mask, "old_k": empty, "old_v": empty}
    feeds["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)
    return session.run(["logits"], {x.name: feeds[x.name] for x in session.get_inputs()})[0]

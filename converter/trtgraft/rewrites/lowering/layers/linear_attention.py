"""LinearAttention unrolled over its tokens, for a decoder's step or a short fixed prompt.

    state = state * Exp(decay) + k * beta * (v - k . state)
    y = q . state

The parser asks for a plugin. The products are sums of Muls, which TF32 cannot round.
"""

import numpy as np

from trtgraft.graph.builder import Builder, CannotLowerError, Value
from trtgraft.graph.formulas.axes import full, known_size
from trtgraft.graph.formulas.storage_types import widened
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.rule import Rule

_MOST_STEPS = 128


def _by_head(b: Builder, x: Value, heads: Value | int) -> Value:
    return b.reshape(widened(x), [b.shape(x, range(2)), heads, b.size(x, 2) / heads])


def _shared(b: Builder, x: Value, copies: int) -> Value:
    """Repeat each head `copies` times in a row."""
    return x if copies == 1 else b.Gather(x, b.arange(b.size(x, 2) * copies) / copies, axis=2)


def _lower(b: Builder) -> Outcome:
    query, key, value, past = b.input(0), b.input(1), b.input(2), b.optional(3)
    steps = known_size(b.size(query, 1))
    if steps is None or steps > _MOST_STEPS:
        raise CannotLowerError(
            f"it is unrolled; fix the sequence's length at {_MOST_STEPS} or less, or export its "
            "recurrence as a Scan"
        )
    if b.attribute("state_window"):
        raise CannotLowerError("it keeps a window of states", "export it with one state")
    asked, keyed = b.attribute("q_num_heads"), b.attribute("kv_num_heads")
    heads = b.attribute("v_num_heads") or keyed
    q = _shared(b, _by_head(b, query, asked), heads // keyed)
    k, v = _shared(b, _by_head(b, key, keyed), heads // keyed), _by_head(b, value, heads)
    batch, depth, width = b.size(q, 0), b.size(q, 3), b.size(v, 3)
    q = q * (b.attribute("scale") or (1 / b.Sqrt(depth.to(np.float32))).to(q.dtype))
    q = b.reshape(q, [batch, steps, heads, asked // keyed, depth, 1])
    shape = b.vector([batch, heads, depth, width])
    states = _states(b, widened(past) if past else full(b, shape, 0, q.dtype), k, v, steps)
    stacked = [b.unsqueeze(state, 1) for state in states]
    history = b.Concat(*stacked[1:], axis=1) if steps else b.slice(stacked[0], 1, 0, 0)
    reads = [
        b.reduce("ReduceSum", b.slice(q, 1, step, step + 1) * b.unsqueeze(state, 3), [4])
        for step, state in enumerate(stacked[1:] or stacked)
    ]
    y = b.reshape(b.Concat(*reads, axis=1), [batch, steps, width * max(asked, heads)])
    kept = (past or query).dtype
    return [y.to(query.dtype), states[-1].to(kept), history.to(kept)], "token by token"


def _states(b: Builder, initial: Value, k: Value, v: Value, steps: int) -> list[Value]:
    """Return the initial state and the one after each token, as [batch, head, key, value]."""
    decay, beta, states = b.optional(4), b.optional(5), [initial]
    decay = decay and b.Exp(_by_head(b, decay, b.size(v, 2)))
    beta = beta and b.unsqueeze(widened(beta), 3)
    for step in range(steps):
        state, key, written = states[-1], _column_at(b, k, step), b.unsqueeze(_at(b, v, step), 2)
        if decay:
            state = state * _column_at(b, decay, step)
        if beta:
            recalled = b.reduce("ReduceSum", state * key, [2], keep=True)
            written = (written - recalled) * _column_at(b, beta, step)
        states.append(state + key * written)
    return states


def _at(b: Builder, x: Value, step: int) -> Value:
    return b.Gather(x, b.constant(step, np.int64), axis=1)


def _column_at(b: Builder, x: Value, step: int) -> Value:
    return b.unsqueeze(_at(b, x, step), 3)


_OPS = {"LinearAttention", "com.microsoft.LinearAttention"}
RULES = (Rule("linear-attention", _OPS, "Unrolled, for up to 128 tokens.", _lower),)

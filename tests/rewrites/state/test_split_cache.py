"""The forms that spread a decode step over the GPU must give the model's own results."""

import json

import numpy as np
import pytest

from tests.decoders import session_of
from tests.rewrites.precision.halves import with_weights
from tests.support import cli, convert, prove, save
from trtgraft.validate.oracle import Oracle

HEADS, WIDTH = 8, 64
SPLIT = "split_cache_attention"
LONG = {"kv_cache": 512, "precision": "fp16", "dims": "batch=2,new=1:4:8"}


def decoder(shared):
    """`shared` heads of keys and values serve the eight of the queries."""
    by_head = " ".join(
        f"{x}3 = MatMul(x, w{x})  {x}4 = Reshape({x}3, {heads})"
        f"  {x} = Transpose<perm = [0, 2, 1, 3]>({x}4)"
        for x, heads in (("q", "heads"), ("k", "fewer"), ("v", "fewer"))
    )
    repeats = " ".join(
        f"{x}5 = Unsqueeze(all_{x}, two)  {x}6 = Expand({x}5, copies)  {x}s = Reshape({x}6, merged)"
        if shared < HEADS
        else f"{x}s = Identity(all_{x})"
        for x in "kv"
    )
    cache, full = f"float[batch,{shared},{{}},{WIDTH}]", HEADS * WIDTH
    text = f"""(int64[batch,new] input_ids, int64[batch,total] attention_mask,
        {cache.format("past")} old_k, {cache.format("past")} old_v)
        => (float[batch,new,{full}] y, {cache.format("total")} all_k, {cache.format("total")} all_v)
        <int64[4] heads = {{0, 0, {HEADS}, {WIDTH}}}, int64[4] fewer = {{0, 0, {shared}, {WIDTH}}},
        int64[5] copies = {{1, 1, {HEADS // shared}, 1, 1}}, int64[1] two = {{2}},
        int64[4] merged = {{0, {HEADS}, -1, {WIDTH}}}, int64[3] flat = {{0, 0, {full}}},
        int64[2] axes = {{1, 2}}, int64[1] last = {{1}}, int64 zero = {{0}}, int64 one = {{1}},
        int64 third = {{2}}, float none = {{0}}, float least = {{-1e4}}> {{
        x = Gather(table, input_ids)  {by_head}
        all_k = Concat<axis = 2>(old_k, k)  all_v = Concat<axis = 2>(old_v, v)  {repeats}
        before = Shape(old_k)  P = Gather(before, third)  after = Shape(all_k)
        T = Gather(after, third)  keys = Range(zero, T, one)  queries = Range(P, T, one)
        column = Unsqueeze(queries, last)  is_past = LessOrEqual(keys, column)
        real = Cast<to = 9>(attention_mask)  real4 = Unsqueeze(real, axes)
        seen = And(real4, is_past)  bias = Where(seen, none, least)
        kt = Transpose<perm = [0, 1, 3, 2]>(ks)  raw = MatMul(q, kt)  scores = Add(raw, bias)
        shares = Softmax(scores)  o = MatMul(shares, vs)  o4 = Transpose<perm = [0, 2, 1, 3]>(o)
        o3 = Reshape(o4, flat)  y = MatMul(o3, wo) }}"""
    narrow = (full, shared * WIDTH)
    return with_weights(
        text, table=(4, full), wq=(full, full), wk=narrow, wv=narrow, wo=(full, full)
    )


@pytest.mark.parametrize("shared", [2, HEADS])
def test_padded_steps_in_pieces_equal_one_run_of_the_model(shared, level, tmp_path):
    proof = prove(model := decoder(shared), tmp_path, level, **LONG)
    assert SPLIT in proof.result.program.passes
    assert (4, HEADS * WIDTH, HEADS * WIDTH // 4) in {
        tuple(w.dims) for w in proof.model.graph.initializer
    }
    ids, mask = np.random.default_rng(0).integers(0, 4, (2, 140)), np.ones((2, 140), int)
    mask[1, :3] = 0
    session = session_of(proof)
    steps = [session.run({"input_ids": ids[:, :136], "attention_mask": mask[:, :136]})["y"]]
    steps += [session.run({"input_ids": ids[:, [n]]})["y"] for n in range(136, 140)]
    empty = np.zeros((2, shared, 0, WIDTH), np.float32)
    feeds = {"input_ids": ids, "attention_mask": mask, "old_k": empty, "old_v": empty}
    want = Oracle(model, tmp_path).run(feeds)["y"]
    np.testing.assert_allclose(np.hstack(steps)[mask > 0], want[mask > 0], atol=0.02)


@pytest.mark.parametrize("options", [{"kv_cache": 256}, {"dims": "batch=1:1:5,new=1:4:8"}])
def test_a_short_cache_and_a_large_batch_keep_the_fused_kernel(options, tmp_path):
    proof = convert(decoder(HEADS), tmp_path, validate=False, **LONG | options)
    assert "Attention" in proof.ops and SPLIT not in proof.result.program.passes


@pytest.mark.parametrize(("rows", "rank"), [(1, 2), (2, 3)])
def test_only_a_batch_cuts_its_sums_even_if_the_model_fixes_it(rows, rank, tmp_path):
    model = decoder(2)
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_value = rows
    proof = convert(model, tmp_path, validate=False, **LONG | {"dims": "new=1:4:8"})
    assert max(len(w.dims) for w in proof.model.graph.initializer if 512 in w.dims) == rank


@pytest.mark.builds
def test_only_the_profile_for_prompts_runs_the_fused_kernel(tmp_path):
    flags = ("--kv-cache", "512", "--precision", "fp16", "--report", report := tmp_path / "r.json")
    assert cli("inspect", save(decoder(2), tmp_path), *flags).returncode == 0
    assert sum("mha" in each["name"] for each in json.loads(report.read_text())["layers"]) == 1

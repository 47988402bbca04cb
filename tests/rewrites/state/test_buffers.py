import json

import numpy as np
import pytest

import trtgraft
from tests.decoders import POSITIONS, WORDS, decoder, in_one_run, session_of
from tests.support import convert, prove, save, workload_for
from trtgraft.core.errors import ConversionError, InputError

IDS = np.random.default_rng(0).integers(0, WORDS, (2, 12))
SMALL = {"kv_cache": 12, "dims": "batch=1:2:2,new=1:3:4"}
FORMS = {
    "a causal comparison": {},
    "a sliding window": {"places": "offset", "causal": "window"},
    "a bias by distance": {"places": "input", "causal": "alibi"},
    "a triangle after zeros": {"causal": "concat"},
    "slices of tables": {"places": "slice", "causal": "table"},
    "a bias from a table's end": {"causal": "from the end"},
    "a shifted diagonal": {"causal": "trilu"},
    "no padding mask": {"causal": "concat", "masked": False},
    "the Attention operator": {"attention": "operator"},
    "MultiHeadAttention": {"attention": "multi-head", "places": "input"},
    "GroupQueryAttention": {"attention": "grouped", "places": "input"},
}


@pytest.mark.parametrize("form", FORMS)
def test_steps_into_buffers_equal_one_run_with_no_cache(form, tmp_path):
    model = decoder(**FORMS[form])
    session = session_of(prove(model, tmp_path, **SMALL))
    steps = [
        session.run({"input_ids": IDS[:, a:b]})["logits"] for a, b in ((0, 4), (4, 5), (5, 12))
    ]
    np.testing.assert_allclose(np.concatenate(steps, 1), in_one_run(model, IDS), atol=1e-5)


def test_grouped_attention_takes_left_padding_in_its_buffers(tmp_path):
    model, mask = decoder(**FORMS["GroupQueryAttention"]), np.ones((2, 7), int)
    mask[1, :3] = 0
    session = session_of(prove(model, tmp_path, **SMALL))
    logits = session.run({"input_ids": IDS[:, :7], "attention_mask": mask})["logits"]
    np.testing.assert_allclose(logits[1:, 3:], in_one_run(model, IDS[1:, 3:7]), atol=1e-5)


def test_a_decoder_for_one_token_sees_no_unfilled_position(tmp_path):
    model = decoder(causal="nothing", masked=False, tokens=1)
    logits = session_of(prove(model, tmp_path, kv_cache=12)).run({"input_ids": IDS[:1]})["logits"]
    np.testing.assert_allclose(logits, in_one_run(decoder(), IDS[:1]), atol=1e-5)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_the_engine_writes_into_its_own_inputs(precision, level, tmp_path):
    proof = prove(decoder(), tmp_path, level, precision=precision, **SMALL)
    graph = proof.model.graph
    writes = {n.input[0]: n.output[0] for n in graph.node if n.op_type == "TensorScatter"}
    assert writes == {"old_k": "all_k", "old_v": "all_v"}
    halved = {c.tensor for c in proof.manifest.interface_changes if c.to == "float16"}
    assert halved == ({*writes, *writes.values()} if precision == "fp16" else set())
    assert [p["input_ids"].max for p in proof.manifest.profiles] == [(2, 4), (2, 1)]
    assert any(
        "conversation" in check.case for check in proof.result.at(proof.result.checks[-1].level)
    )


def test_the_buffers_can_be_copied_in_place_of_that(level, tmp_path):
    proof = prove(decoder(), tmp_path, level, disable="update_caches_in_place", **SMALL)
    assert "TensorScatter" not in proof.ops


def test_a_use_of_the_length_that_is_not_understood_fails_the_conversation(tmp_path):
    report = convert(decoder(causal="scaled"), tmp_path, **SMALL).report
    failed = {c.case for c in report.checks for o in c.outputs if o.verdict == "failed"}
    assert report.exit_status == 1 and all("conversation" in case for case in failed)
    assert "drop that flag" in str(report.hints)


def test_more_positions_than_the_model_has_are_refused(tmp_path):
    with pytest.raises(trtgraft.Error, match="fewer positions"):
        convert(decoder(), tmp_path, kv_cache=POSITIONS + 1)


def test_a_model_with_no_cache_is_refused(tmp_path):
    with pytest.raises(InputError, match="found no cache"):
        workload_for("(float[2] x) => (float[2] y) { y = Relu(x) }", tmp_path, kv_cache=8)


def test_a_cache_that_is_read_in_another_way_is_refused(tmp_path):
    model = decoder()
    model.graph.node.add(op_type="ReduceSum", input=["old_k"], output=["mass"])
    model.graph.output.add(name="mass").type.tensor_type.elem_type = 1
    with pytest.raises(ConversionError, match="does more with 'old_k'"):
        workload_for(model, tmp_path, **SMALL)


def test_samples_and_ranges_are_given_as_the_model_takes_them(tmp_path):
    past = np.ones((2, 1, 5, 16), np.float32)
    sample = {
        "input_ids": IDS[:, :2],
        "attention_mask": np.ones((2, 7), int),
        "old_k": past,
        "old_v": past,
    }
    options = {"inputs": sample, "dims": "past=0:4:9,total=1:5:10"}
    feeds = workload_for(decoder(), tmp_path, kv_cache=12, **options).samples[0].feeds
    assert feeds["trtgraft_cache_length"] == [5]
    assert feeds["attention_mask"].tolist() == [[1] * 7 + [0] * 5] * 2
    assert feeds["old_k"][0, 0, :, 0].tolist() == [1] * 5 + [0] * 7
    with pytest.raises(InputError, match="holds 5 of 6 positions"):
        workload_for(decoder(), tmp_path, kv_cache=6, **options)


@pytest.mark.builds
def test_the_manifest_describes_the_buffers_and_builds_them_again(tmp_path):
    model, plan, again = save(decoder(), tmp_path), tmp_path / "a.engine", tmp_path / "b.engine"
    assert trtgraft.convert(model, plan, **SMALL).passed
    assert trtgraft.convert(model, again, replay=plan, validate=False).exit_status == 0
    first, second = (json.loads((tmp_path / f"{n}.engine.json").read_text()) for n in "ab")
    assert first["state"]["capacity"] == 12 and first["state"]["mask"] == "attention_mask"
    assert first["state"]["pairs"][0] == {"input": "old_k", "output": "all_k", "axis": 2}
    assert all(first[key] == second[key] for key in ("graph_sha256", "profiles", "state"))


@pytest.mark.parametrize(
    ("options", "ranges"),
    [
        ({}, ["1x1 : 1x12 : 1x12", "1x1"]),
        ({"shapes": "input_ids:2x8,attention_mask:2x9"}, ["2x1 : 2x8 : 2x8", "2x1"]),
        ({"profiles": ["batch=1,new=4:8:64", "batch=2,new=1"]}, ["1x1 : 1x8 : 1x12", "2x1", "1x1"]),
        ({"fallback": "onnxruntime"}, ["1x1 : 1x12 : 1x12"]),
    ],
)
def test_every_profile_takes_one_token_and_no_more_than_fit(options, ranges, tmp_path):
    profiles = workload_for(decoder(), tmp_path, kv_cache=12, **options).profiles
    assert [str(profile["input_ids"]) for profile in profiles] == ranges

import numpy as np
import pytest
from onnx.numpy_helper import to_array

from tests.decoders import WORDS, decoder, in_one_run, session_of
from tests.support import prove, workload_for
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.prompt_pieces import piece_ends
from trtgraft.core.shapes import ShapeRange
from trtgraft.core.state import State, StatePair

IDS = np.random.default_rng(1).integers(0, WORDS, (2, 10))
MODEL = decoder(places="input")
CACHES = {
    "buffers": {"kv_cache": 10, "dims": "batch=1:2:2,new=1:3:4"},
    "growing": {"dims": "batch=1:2:2,new=1:3:4,past=0:4:9,total=1:7:13"},
}
SUMMER = """(float[n,2] x, float[n,2] h) => (float[n,2] y, float[n,2] next) {
    next = Add(x, h)  y = Neg(next) }"""
MERGED = """(int64[b,s] input_ids, float[b,e,2] encoder_states, float[b,1,p,2] past_self,
    float[b,1,c,2] past_cross, bool[1] cached)
    => (float[b,1,t,2] y, float[b,1,t,2] present_self, float[b,1,c2,2] present_cross)
    <float[3,2] table = {1, 2, 3, 4, 5, 6}, int64[1] one = {1}, int64[1] two = {2},
    int64[2] corners = {0, 1}> {
    rows = Gather(table, input_ids)  new = Unsqueeze(rows, one)
    square = Gather(table, corners)  query = Mul(square, square)
    attended, cross, present_self, present_cross = If(cached) <
        then_branch = later () => (
            float[b,1,t,2] m, float[b,1,c,2] a, float[b,1,t,2] k, float[0,1,1,2] none) {
            a = Identity(past_cross)  k = Concat<axis = 2>(past_self, new)  m = MatMul(k, query)
            none = Constant<value = float[0,1,1,2] {}>() },
        else_branch = first () => (
            float[b,1,s,2] m2, float[b,1,e,2] a2, float[b,1,s,2] k2, float[b,1,e,2] c2) {
            m2 = MatMul(new, query)
            a2 = Unsqueeze(encoder_states, one)  k2 = Identity(new)  c2 = Identity(a2) }>
    total = ReduceSum(cross, two)  shares = Softmax(attended)  y = Add(shares, total) }"""


@pytest.fixture(scope="module")
def proofs():
    return {}


@pytest.fixture(params=CACHES)
def start(request, level, proofs, tmp_path_factory):
    """Starts sessions, all of one engine."""
    if (key := request.param) not in proofs:
        proofs[key] = prove(MODEL, tmp_path_factory.mktemp(key), level, **CACHES[key])
    return lambda: session_of(proofs[key])


def assert_close(logits, expected):
    np.testing.assert_allclose(logits, expected, atol=5e-3)  # An engine's products are in TF32.


def test_left_padding_takes_no_position(start):
    mask, session = np.ones_like(IDS), start()
    mask[1, :2] = 0
    session.run({"input_ids": IDS[:, :4], "attention_mask": mask[:, :4]})
    session.run({"input_ids": IDS[:, 4:5], "attention_mask": mask[:, :5]})
    session.run({"input_ids": IDS[:, 5:6], "attention_mask": mask[:, 5:6]})
    logits = session.run({"input_ids": IDS[:, 6:7]})["logits"]
    assert session.length == 7
    assert_close(logits[1, 0], in_one_run(MODEL, IDS[1:, 2:7])[0, -1])


def test_a_long_prompt_is_fed_in_pieces(start):
    assert_close(start().run({"input_ids": IDS.tolist()})["logits"], in_one_run(MODEL, IDS))


def test_sessions_do_not_disturb_one_another_and_reset_starts_again(start):
    one, other, expected = start(), start(), in_one_run(MODEL, IDS)
    other.run({"input_ids": IDS[:1, ::-1]})
    other.reset()
    for place in range(4):
        assert_close(one.run({"input_ids": IDS[:1, [place]]})["logits"], expected[:1, [place]])
        assert_close(other.run({"input_ids": IDS[1:, [place]]})["logits"], expected[1:, [place]])


def test_a_refused_step_loses_no_state(start):
    session = start()
    session.run({"input_ids": IDS[:, :8]})
    for feeds, message in (
        ({"input_ids": IDS[:, :8]}, "cache is full"),
        ({"input_ids": IDS[:1, :1]}, "batch of 2"),
        ({"input_ids": IDS[:, :0]}, "no tokens"),
        ({"input_ids": IDS[0]}, "has shape"),
        ({"input_ids": IDS[:, :1] + 0.5}, "cannot represent"),
        ({"input_ids": IDS[:, :1], "attention_mask": np.ones((2, 3))}, "2x1 for the new tokens"),
        ({"input_idz": IDS[:, :1]}, "no input 'input_idz'"),
        ({}, "No data for 'input_ids'"),
    ):
        with pytest.raises(InputError, match=message):
            session.run(feeds)
    assert_close(session.run({"input_ids": IDS[:, 8:]})["logits"], in_one_run(MODEL, IDS)[:, 8:])


def test_a_copy_of_the_state_starts_another_session(start):
    first, second = start(), start()
    mask = np.array([[1, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 1]])
    first.run({"input_ids": IDS[:, :3], "attention_mask": mask[:, :3]})
    assert first.state()["old_k"].shape == (2, 1, 3, 16)
    logits = second.run({"input_ids": IDS[:, 3:6], **first.state()})["logits"]
    assert_close(logits, in_one_run(MODEL, IDS[:, :6], mask)[:, 3:])


@pytest.mark.gpu
def test_tokens_on_the_gpu_give_logits_there_that_later_steps_leave_alone(tmp_path):
    torch = pytest.importorskip("torch")
    session = prove(MODEL, tmp_path, "engine", **CACHES["buffers"]).engine.session()
    steps = [
        session.run({"input_ids": torch.tensor(IDS[:, [i]]).cuda()})["logits"] for i in range(6)
    ]
    logits = torch.cat([torch.from_dlpack(step) for step in steps], 1)
    assert logits.is_cuda
    assert_close(logits.cpu(), in_one_run(MODEL, IDS)[:, :6])


def test_a_named_pair_starts_at_zero_and_is_carried(level, tmp_path):
    session = session_of(prove(SUMMER, tmp_path, level, dims="n=1:2:3", state="h=next"))
    x = np.ones((3, 2), np.float32)
    assert [session.run({"x": x})["y"][0, 0] for _ in range(3)] == [-1, -2, -3]
    assert session.run({"x": x, "h": 9 * x})["y"][0, 0] == -10
    session.reset()
    assert session.run({"x": x[:1]})["y"].tolist() == [[-1, -1]]


def test_a_merged_decoder_computes_its_cross_attention_once(level, tmp_path):
    session = session_of(prove(MERGED, tmp_path, level, dims="b=1,s=1,e=3,p=0:2:4,c=3"))
    first = session.run({"input_ids": [[0]], "encoder_states": np.ones((1, 3, 2))})["y"]
    session.run({"input_ids": [[1]], "encoder_states": np.zeros((1, 3, 2))})
    third = session.run({"input_ids": [[2]]})["y"]
    assert first.shape == (1, 1, 1, 2) and third.shape == (1, 1, 3, 2)
    np.testing.assert_allclose(third.sum(-1), 7, rtol=1e-5)


def test_a_cache_that_cannot_start_empty_says_so(tmp_path):
    proof = prove(MODEL, tmp_path, dims="batch=1,new=1,past=2:2:3,total=3:3:4")
    with pytest.raises(InputError, match="at least 2 positions"):
        session_of(proof).run({"input_ids": [[1]]})


@pytest.mark.parametrize(
    ("state", "message"),
    [("g=next", "no input 'g'"), ("h=nest", "no output 'nest'"), ("h", "INPUT=OUTPUT")],
)
def test_a_bad_pair_is_named(state, message, tmp_path):
    with pytest.raises(InputError, match=message):
        workload_for(SUMMER, tmp_path, dims="n=1", state=state)


def test_generated_caches_are_the_models_own(tmp_path):
    workload = workload_for(MODEL, tmp_path, **CACHES["growing"])
    feeds, weights = workload.usual_feeds, {t.name: t for t in MODEL.graph.initializer}
    embedding, table, wk = (to_array(weights[name]) for name in ("embedding", "table", "wk"))
    first_keys = 2 * (embedding + table[0]) @ wk
    assert np.abs(first_keys - feeds["old_k"][0, 0, 0]).max(1).min() < 1e-5
    assert feeds["position_ids"][0].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    ("changes", "counts", "ends"),
    [
        ({}, [(1, 4)], [0, 4, 7]),
        ({"switch": "cached"}, [(1, 4)], [0, 4, 5, 6, 7]),
        ({"mask": None}, [(1, 4)], [0, 4, 5, 6, 7]),
        ({}, [(5, 5), (1, 1)], [0, 5, 6, 7]),
        ({}, [(5, 5)], None),
    ],
)
def test_every_piece_of_a_prompt_is_one_that_the_engine_gets_right(changes, counts, ends):
    state = State(**{"pairs": (StatePair("k", "all", 2),), "tokens": "t", "mask": "m"} | changes)
    profiles = [{"t": ShapeRange((1, low), (1, low), (1, high))} for low, high in counts]
    given = (state, TensorSpec("t", "int64", ("b", "s")), profiles, (1, 7), 0)
    if ends:
        assert piece_ends(*given) == ends
    else:
        with pytest.raises(InputError, match="no run has 2"):
            piece_ends(*given)


def test_a_cache_whose_first_axis_is_its_length_starts_empty(tmp_path):
    text = """(float[b,s,2] x, float[p,b,2] past) => (float[b,s,t] y, float[t,b,2] present) {
        new = Transpose<perm = [1, 0, 2]>(x)  present = Concat<axis = 0>(past, new)
        keys = Transpose<perm = [1, 2, 0]>(present)  scores = MatMul(x, keys)
        y = Softmax(scores) }"""
    session = session_of(prove(text, tmp_path, dims="b=2,s=1,p=0:1:3"))
    assert session.run({"x": np.ones((2, 1, 2))})["y"].tolist() == [[[1]], [[1]]]
    with pytest.raises(ConversionError, match="not the batch"):
        workload_for(text, tmp_path, kv_cache=4)


def test_tokens_that_are_joined_before_attention_are_no_cache(tmp_path):
    text = """(float[b,n,2] image, float[b,k,2] words) => (float[b,t,2] y, float[b,t,2] joined)
        <float[2,2] w = {1, 2, 3, 4}> {
        joined = Concat<axis = 1>(image, words)  mixed = MatMul(joined, w)  y = Softmax(mixed) }"""
    assert workload_for(text, tmp_path, dims="b=1,n=3,k=2").state is None

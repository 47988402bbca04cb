import numpy as np
import pytest

from tests.support import workload_for
from trtgraft.graph.surgery import Surgery
from trtgraft.validate.inputs.generate import generate_inputs


def test_inputs_suit_their_uses(tmp_path):
    text = """(float[b,t] x, int64[b,t] ids, int64[b,t] attention_mask, int64[b] lengths,
        int64[b,t] plain, float[b,t] p) => (float[b,t] y, float[b,t] coin)
        <float[5] table = {1, 2, 3, 4, 5}> {
        narrow = Cast<to = 6>(ids)
        y = Gather(table, narrow)
        coin = Bernoulli(p) }"""
    workload = workload_for(text, tmp_path, dims={"b": 6, "t": 40})
    model = workload.model
    surgery = Surgery(model.proto, model.folder)
    feeds = generate_inputs(surgery, model.inputs, workload.profile, "opt", seed=0)
    for name in ("x", "plain"):
        assert feeds[name].min() < 0 < feeds[name].max()
    assert set(feeds["ids"].flat) == {0, 1, 2, 3, 4}
    mask = feeds["attention_mask"]
    assert mask[0].all() and not mask.all() and np.all(np.diff(mask) <= 0)
    assert feeds["lengths"].max() == 40 and feeds["lengths"].min() >= 1
    assert feeds["p"].min() > 0 and feeds["p"].max() < 1


@pytest.mark.parametrize("node", ["GatherND(x, i)", "ScatterND(x, i, u)"])
def test_nd_indices_fit_the_smallest_shape(node, tmp_path):
    text = f"(float[n,3] x, int64[9,2] i, float[9] u) => (y) {{ y = {node} }}"
    cases = workload_for(text, tmp_path, dims={"n": "1:2:5"}).cases
    assert [case.feeds["i"].max() for case in cases[:3]] == [0, 1, 1]

from itertools import islice

import numpy as np

from examples.generate import greedy
from tests.decoders import decoder, in_one_run, session_of
from tests.support import prove


def test_greedy_tokens_are_onnx_runtimes_up_to_the_capacity(level, tmp_path):
    model = decoder()
    session = session_of(prove(model, tmp_path, level, kv_cache=16, dims="new=1:2:3"))
    tokens = [3, 1, *islice(greedy(session, [3, 1], {}), 15)]
    logits = in_one_run(model, np.array([tokens[:-1]]))[0]
    assert logits[1:].argmax(-1).tolist() == tokens[2:]

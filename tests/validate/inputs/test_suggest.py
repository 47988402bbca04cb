"""The command that is offered for missing ranges works when it is pasted."""

import shlex

import pytest

from tests.support import cli, prove, save, workload_for
from trtgraft.core.errors import InputError


def decoder(mask_length):
    return f"""(int64[batch_size,sequence_length] ids, int64[batch_size,"{mask_length}"] mask,
        float[batch_size,1,past_sequence_length,1] past) => (y, present)
        <float[3,1] table = {{1, 2, 3}}, int64[1] one = {{1}}, int64[2] outer = {{1, 3}}> {{
        found = Gather(table, ids) new = Unsqueeze(found, one)
        present = Concat<axis = 2>(past, new)
        real = Cast<to = 1>(mask) weights = Unsqueeze(real, outer) y = Mul(present, weights) }}"""


def weights(*shape):
    count = 1
    for size in shape:
        count *= size
    return f"float{list(shape)} w = {{{', '.join(['0.5'] * count)}}}"


MODELS = {
    "a formula": decoder("past_sequence_length + sequence_length"),
    "a formula that is wrong": decoder("past_sequence_length + 1"),
    "a plain name": decoder("width"),
    "channels": f"(float[n,c,h,v] x) => (y) <{weights(1, 3, 3, 3)}> {{ y = Conv(x, w) }}",
    "no names": f'(float["?",3,"?","?"] x) => (y) <{weights(1, 3, 3, 3)}> {{ y = Conv(x, w) }}',
    "no rank": f"(float[] x) => (y) <{weights(1, 3, 3, 3)}> {{ y = Conv(x, w) }}",
    "a long window": "(float[n,1,t] x) => (y) { y = LpPool<kernel_shape = [9]>(x) }",
    "one size only": """(float[n,t] x) => (y) <int64[2] s = {0, 3000}> { y = Reshape(x, s) }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_the_offered_ranges_pass(name, tmp_path):
    with pytest.raises(InputError, match="No range is given") as refusal:
        workload_for(MODELS[name], tmp_path)
    words, options = shlex.split(str(refusal.value).splitlines()[-1])[3:], {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        options.setdefault(flag[2:].replace("-", "_").replace("dim", "dims"), []).append(value)
    proof = prove(MODELS[name], tmp_path, **options)
    assert any(span.min != span.max for span in proof.workload.profile.values())


def test_the_offered_command_keeps_what_was_typed(tmp_path):
    model = save(decoder("past_sequence_length + 1"), tmp_path, "my model.onnx")
    typed = ["rewrite", str(model), "-o", str(tmp_path / "it's.onnx"), "--dim", "batch_size=3"]
    refusal = cli(*typed).stderr
    assert "[batch_size, 1, past_sequence_length, 1]" in refusal
    _, *offered = shlex.split(refusal.splitlines()[-1])
    assert offered[: len(typed)] == typed and cli(*offered).returncode == 0

import numpy as np
import pytest

from tests.rewrites.lowering.layers.forms import lowered, model_of, noise, rewritten
from tests.support import cli, convert, prove, save
from trtgraft import Error
from trtgraft.validate.oracle import Oracle

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
MIXED = {
    "RNN": 'activations = ["LeakyRelu", "Elu"], activation_alpha = [0.1, 0.7]',
    "GRU": """activations = ["Sigmoid", "LeakyRelu", "HardSigmoid", "Tanh"],
        activation_alpha = [0.1, 0.3], activation_beta = [0.4]""",
    "LSTM": """activations = ["Sigmoid", "Elu", "Tanh", "HardSigmoid", "Relu", "Softsign"],
        activation_alpha = [0.6, 0.3], activation_beta = [0.4]""",
}


def recurrent(op, attributes, steps, sides=2, batch_first=False):
    """With every optional input. The batch is 3, the input 2 wide and the state 4."""
    rows, lstm = GATES[op] * 4, op == "LSTM"
    state = (3, sides, 4) if batch_first else (sides, 3, 4)
    shapes = {"w": (sides, rows, 2), "r": (sides, rows, 4), "b": (sides, 2 * rows), "h": state}
    shapes |= {"c": state, "p": (sides, 12)} if lstm else {}
    weights = {name: noise(*shape, seed=ord(name)) for name, shape in shapes.items()}
    direction = "bidirectional" if sides == 2 else "reverse"
    node = f"""y0, y1{", y2" * lstm} = {op}<hidden_size = 4, direction = "{direction}",
        {attributes}>(x, w, r, b, lengths, h{", c, p" * lstm})"""
    shape = f"3,{steps},2" if batch_first else f"{steps},3,2"
    return model_of(f"float[{shape}] x", node, 14, lengths=np.int32([5, 2, 4]), **weights)


@pytest.mark.parametrize("op", GATES)
def test_directions_that_differ_get_a_loop_each(op, level, tmp_path):
    level = "build" if op == "GRU" else level  # the next test runs it
    proof = prove(recurrent(op, MIXED[op], "t"), tmp_path, level, dims={"t": "5:6:9"})
    assert proof.ops.count(op) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("linear_first", [0, 1])
def test_a_gru_loop_answers(linear_first, tmp_path):
    """In a child process with a time limit, since some GRU engines have hung."""
    model = recurrent("GRU", f"{MIXED['GRU']}, linear_before_reset = {linear_first}", "t")
    result = cli("convert", save(model, tmp_path), "--dim", "t=5:6:9", "--timeout", 40)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("sides", [1, 2])
def test_batch_first_is_time_first_transposed(op, sides, tmp_path):
    """ONNX Runtime has no batch-first kernel, so the time-first model is the reference."""
    model, x = recurrent(op, "layout = 1", 20, sides, batch_first=True), noise(3, 20, 2)
    twin = recurrent(op, "layout = 0", 20, sides)
    for mine, its in zip(model.graph.initializer, twin.graph.initializer, strict=True):
        if mine.name in "hc":
            its.raw_data = (
                np.frombuffer(mine.raw_data, "f").reshape(3, sides, 4).swapaxes(0, 1).tobytes()
            )
    got = Oracle(rewritten(model, tmp_path), tmp_path).run({"x": x})
    for name, y in Oracle(twin, tmp_path).run({"x": x.swapaxes(0, 1)}).items():
        np.testing.assert_allclose(got[name], np.moveaxis(y, -2, 0), atol=1e-6)


STEPWISE = [
    ("LSTM", "input_forget = 1"),
    ("LSTM", "clip = 0.4"),
    ("LSTM", 'activations = ["Sigmoid", "Softplus", "Tanh", "Sigmoid", "Tanh", "Tanh"]'),
    ("GRU", "clip = 0.6"),
    (
        "GRU",
        """linear_before_reset = 1,
        activations = ["Sigmoid", "Affine", "Sigmoid", "ScaledTanh"],
        activation_alpha = [0.3, 0.9], activation_beta = [0.1, 0.7]""",
    ),
    (
        "RNN",
        """activations = ["Affine", "Tanh"],
        activation_alpha = [0.5, 0.0], activation_beta = [0.2, 0.0]""",
    ),
]


@pytest.mark.parametrize(("op", "attributes"), STEPWISE)
def test_what_the_loop_cannot_express_is_unrolled(op, attributes, tmp_path):
    lowered(op, recurrent(op, attributes, 5), tmp_path)


def test_unrolled_steps_build(level, tmp_path):
    lowered("GRU", recurrent("GRU", "layout = 0", 5, sides=1), tmp_path, level)


def test_a_gru_gets_its_alpha_where_the_parser_looks(tmp_path):
    attributes = 'activations = ["Sigmoid", "LeakyRelu"], activation_alpha = [0.25]'
    proof = prove(recurrent("GRU", attributes, 20, sides=1), tmp_path, "build")
    (node,) = (node for node in proof.model.graph.node if node.op_type == "GRU")
    assert next(a.floats for a in node.attribute if a.name == "activation_alpha") == [0.25, 0.25]


def test_a_dynamic_length_that_cannot_be_unrolled_is_refused(tmp_path):
    with pytest.raises(Error, match="fix the sequence's length"):
        convert(recurrent("LSTM", "clip = 0.4", "t"), tmp_path, "build", dims={"t": "5:6:9"})

from tests.support import prove


def test_an_elu_between_two_lstms(level, tmp_path):
    weights = ", ".join(str(number / 8 - 1) for number in range(16))
    text = f"""(float[t,n,2] x) => (float[t,1,n,2] y)
        <float[1,8,2] w = {{{weights}}}, int64[1] one = {{1}}> {{
        a = LSTM<hidden_size = 2>(x, w, w) s = Squeeze(a, one) e = Elu<alpha = 0.5>(s)
        y = LSTM<hidden_size = 2>(e, w, w) }}"""
    assert "Elu" not in prove(text, tmp_path, level, dims={"t": "4:8:16", "n": "1:2:4"}).ops

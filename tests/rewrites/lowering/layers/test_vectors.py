from tests.support import prove


def test_the_softmax_of_a_vector(level, tmp_path):
    text = "(float[n] x) => (float[n] y, float[n] z) { y = Softmax(x) z = LogSoftmax(x) }"
    prove(text, tmp_path, level, dims={"n": "1:6:99"})

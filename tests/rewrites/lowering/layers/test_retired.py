from tests.rewrites.trials import holds
from tests.support import parse


def test_each_retired_operator(tmp_path):
    text = """(float[n,2,h,6] x) => (float[?,?,?,?] y, float[?,?,?,?] z)
        <int64[1] from = {1}, int64[1] to = {-1}, int64[1] axis = {3}> {
        a = ImageScaler<scale = 0.5, bias = [0.1, 0.2]>(x)  b = Crop<border = [1, 0, 0, 2]>(a)
        c = ScaledTanh<alpha = 2.0, beta = 0.5>(b)  d = Affine<alpha = 2.0, beta = 0.5>(c)
        e = ParametricSoftplus<alpha = 0.5, beta = 3.0>(d)  y = DynamicSlice(e, from, to, axis)
        f = Scale<scale = 3.0>(x)  z = Crop<border = [2, 1, 0, 0], scale = [2, 3]>(f) }"""
    holds(parse(text, opset=9), tmp_path, sizes={"n": (1, 2), "h": (4, 8)})

import numpy as np
import pytest

from tests.support import prove

RANGES = {"min_shapes": "x:1x1x8x8", "opt_shapes": "x:2x1x8x16", "max_shapes": "x:3x1x16x24"}
SAMPLES = {"inputs": [{"x": np.ones((1, 1, 8, 16))}, {"x": np.ones((1, 1, 16, 8))}]}


@pytest.mark.parametrize("options", [RANGES, SAMPLES], ids=["flags", "samples"])
@pytest.mark.parametrize("shape", ["dyn,1,dyn,dyn", '"?",1,"?","?"', ""])
def test_ranges_overrule_names_and_give_a_rank(shape, options, level, tmp_path):
    text = f"""(float[{shape}] x) => (float[{shape}] y) <float[1,1,1,1] w = {{2}}> {{
        c = Conv(x, w) y = Transpose<perm = [0, 1, 3, 2]>(c) }}"""
    proof = prove(text, tmp_path, level, **options)
    [spec] = proof.manifest.inputs
    assert len(spec.shape) == 4 and not any(isinstance(dim, str) for dim in spec.shape)
    assert proof.run({"x": np.ones((1, 1, 9, 12), np.float32)})["y"].shape == (1, 1, 12, 9)


def test_placeholders_move_independently_though_their_ranges_agree(tmp_path):
    text = '(float["?","?"] x) => (y) { y = Neg(x) }'
    shapes = {c.shapes["x"] for c in prove(text, tmp_path, dims="?=1:2:4").report.checks}
    assert {(1, 4), (4, 1)} <= shapes


def test_a_name_that_holds_is_kept(tmp_path):
    text = "(float[b,n,n] x) => (y) { y = MatMul(x, x) }"
    proof = prove(text, tmp_path, min_shapes="x:1x2x2", max_shapes="x:2x5x5")
    assert proof.workload.model.inputs[0].shape == ("b", "n", "n")

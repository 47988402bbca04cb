"""NonMaxSuppression on inputs that need many rounds, or whose order is hard to keep."""

import numpy as np
import pytest

from tests.rewrites.trials import holds

EXTREMES = (np.inf, -np.inf, np.finfo(np.float32).max, np.finfo(np.float32).min)


def nms(images, length, operands="most, iou"):
    return f"""(float[{images},{length},4] boxes, float[{images},2,{length}] scores, int64[1] most)
        => (y) <float[1] iou = {{0.25}}, float[1] floor = {{-0.5}}> {{
        y = NonMaxSuppression(boxes, scores, {operands}) }}"""


def in_a_line(starts):
    """Boxes one apart overlap too much, and boxes two apart do not."""
    return np.stack([starts, 0 * starts, starts + 2, 0 * starts + 1], -1)


@pytest.mark.parametrize(("images", "length"), [("m", "n"), (2, 700)])
def test_ties_and_extreme_scores_keep_their_order_over_many_blocks(images, length, level, tmp_path):
    def feeds(d):
        m, n = d.sizes.get("m", images), d.sizes.get("n", length)
        return {
            "boxes": in_a_line(d.integers(0, 2 * n, m, n)),
            "scores": d.awkward(m, 2, n, extra=EXTREMES),
            "most": d.among([1, 130, 2**62], 1),
        }

    sizes = {"m": (1, 3), "n": (1, 700)} if length == "n" else {}
    holds(nms(images, length), tmp_path, level, sizes, feeds, trials=10)


def test_a_chain_in_which_each_box_decides_the_next(level, tmp_path):
    def feeds(d):
        places = np.arange(300)[None]
        scores = np.stack([places, np.where(d.floats(1, 300) > 1.9, np.nan, 0)], 1)
        return {"boxes": in_a_line(places), "scores": scores, "most": d.among([77, 300], 1)}

    holds(nms(1, 300, "most, iou, floor"), tmp_path, level, feeds=feeds, trials=4)


def test_with_no_threshold_nan_is_the_best_score(tmp_path):
    """ONNX Runtime's heap gives NaN no consistent place."""

    def feeds(d):
        apart = in_a_line(2 * np.arange(300)[None])
        return {"boxes": apart, "scores": d.awkward(1, 2, 300), "most": [300]}

    def in_order(feeds):
        ranks = np.nan_to_num(feeds["scores"][0], nan=9, posinf=8, neginf=-8)
        order = np.argsort(-ranks, axis=1, kind="stable")
        return [[(0, label, box) for label in (0, 1) for box in order[label]]]

    holds(nms(1, 300), tmp_path, feeds=feeds, reference=in_order, trials=4)

import numpy as np
import onnx
import pytest

from tests.rewrites.lowering.layers.forms import noise
from tests.rewrites.lowering.vendors.models import agrees, model_of
from tests.rewrites.trials import Draw, in_onnx_runtime
from tests.support import convert, prove
from trtgraft.core.errors import ConversionError
from trtgraft.rewrites.lowering.vendors.references import detection

SIZES = {"n": (1, 3), "m": (1, 60)}
FOUR = "int32 count, kept, score, int32 label"


def crowd(draw, kinds=(), centred=False):
    """Boxes on a coarse grid, so that many overlap. No two scores are equal."""
    shape = (draw.n, draw.m, *kinds, 2)
    low, size = draw.integers(0, 12, *shape), draw.integers(-1, 9, *shape)
    scores = draw.random.permutation(draw.n * draw.m * 3).reshape(draw.n, draw.m, 3)
    return {
        "boxes": np.concatenate([low, size if centred else low + size], axis=-1),
        "scores": (scores + 0.37) / scores.size,
    }


def efficient(options, boxes="float[n,m,4] boxes", operands="boxes, scores"):
    body = f"""count, kept, score, label, index = TRT.EfficientNMSX_TRT<max_output_boxes = 20,
        iou_threshold = 0.31, score_threshold = 0.6, {options}>({operands})"""
    return model_of(f"{boxes}, float[n,m,3] scores", f"{FOUR}, int32 index", body)


def test_a_yolo_head(level, tmp_path):
    model = efficient("box_coding = 1")
    proof = agrees(model, tmp_path, level, sizes=SIZES, feeds=lambda d: crowd(d, centred=True))
    assert not proof.manifest.bounds


@pytest.mark.parametrize("options", ["class_agnostic = 1", "background_class = 0"])
def test_a_box_for_each_class(options, tmp_path):
    model = efficient(f"score_activation = 1, {options}", "float[n,m,3,4] boxes")
    agrees(model, tmp_path, sizes=SIZES, feeds=lambda draw: crowd(draw, [3]))


@pytest.mark.parametrize("coding", [0, 1])
def test_boxes_decoded_from_anchors(coding, tmp_path):
    inputs = "float[n,m,4] boxes, float[1,m,4] anchors"
    model = efficient(f"box_coding = {coding}", inputs, "boxes, scores, anchors")
    agrees(model, tmp_path, sizes=SIZES, feeds=lambda draw: {"scores": crowd(draw)["scores"]})


def test_only_the_best_5000_candidates_count(tmp_path):
    boxes = np.tile(np.float32([0, 0, 1, 1]), (1, 6000, 1))
    boxes[0, [4500, 5500]] += np.float32([[5], [9]])
    feeds = {"boxes": boxes, "scores": np.linspace(1, 0.6, 6000).reshape(1, -1, 1)}
    body = "count, kept, score, label = EfficientNMS_TRT<max_output_boxes = 4>(boxes, scores)"
    model = model_of("float[1,6000,4] boxes, float[1,6000,1] scores", FOUR, body)
    assert agrees(model, tmp_path, feeds=lambda _: feeds, trials=1).run(feeds)["count"] == 2


@pytest.mark.parametrize(
    ("op", "options", "kinds"),
    [
        ("BatchedNMSDynamic_TRT", "isNormalized = 0, clipBoxes = 0, backgroundLabelId = 1", 1),
        ("BatchedNMS_TRT", "isNormalized = 0, caffeSemantics = 0, clipBoxes = 0", 3),
        ("BatchedNMS_TRT", "isNormalized = 1", 1),
    ],
)
def test_the_batched_plugins(op, options, kinds, tmp_path):
    body = f"""count, kept, score, label = {op}<topK = 25, keepTopK = 20, scoreThreshold = 0.3,
        iouThreshold = 0.31, {options}>(boxes, scores)"""
    inputs = f"float[n,m,{kinds},4] boxes, float[n,m,3] scores"
    model = model_of(inputs, "int32 count, kept, score, label", body)
    agrees(model, tmp_path, sizes=SIZES, feeds=lambda draw: crowd(draw, [kinds]))


def mmdeploy(kinds, keep=20):
    body = f"""rows, label, index = mmdeploy.TRTBatchedNMS<topk = 25, keep_topk = {keep},
        score_threshold = 0.3, iou_threshold = 0.31, background_label_id = -1, clip_boxes = 0,
        return_index = 1>(boxes, scores)"""
    inputs = f"float[n,m,{kinds},4] boxes, float[n,m,3] scores"
    return model_of(inputs, "rows, int32 label, int32 index", body)


def test_mmdeploys_plugin(level, tmp_path):
    agrees(mmdeploy(3), tmp_path, level, sizes=SIZES, feeds=lambda draw: crowd(draw, [3]))


def test_a_plugin_with_no_output_size_is_refused(tmp_path):
    with pytest.raises(ConversionError, match="keep_topk"):
        convert(mmdeploy(1, keep=-1), tmp_path, "build", dims="n=1,m=9")


def test_the_references_choose_what_onnx_runtimes_nms_does():
    standard = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 11]>
        nms (float[1,m,4] boxes, float[1,3,m] scores) => (int64[k,3] y)
        <int64 most = {99}, float overlap = {0.31}, float floor = {0.3}>
        { y = NonMaxSuppression(boxes, scores, most, overlap, floor) }""")
    draw = Draw(0, {"n": (1, 1), "m": (60, 60)})
    boxes, scores = (x.astype(np.float32) for x in crowd(draw).values())
    (chosen,) = in_onnx_runtime(standard)({"boxes": boxes, "scores": scores.transpose(0, 2, 1)})
    expected = np.sort(scores[0, chosen[:, 2], chosen[:, 1]])[::-1]
    assert 20 < len(expected) < (scores > 0.3).sum()
    first = {"max_output_boxes": 20, "score_threshold": 0.3, "iou_threshold": 0.31}
    second = {"topK": 60, "keepTopK": 20, "scoreThreshold": 0.3, "iouThreshold": 0.31}
    assert (detection.efficient_nms(first, boxes, scores)[2] == expected[:20]).all()
    assert (detection.batched_nms(second, boxes[:, :, None], scores)[2] == expected[:20]).all()


def test_reordered_scores_behind_another_plugin_are_no_false_alarm(tmp_path):
    body = """n = mmdeploy.TRTInstanceNormalization(x, gain, gain)
        b = MatMul(n, to_boxes) boxes = Sigmoid(b) s = MatMul(n, to_scores) scores = Sigmoid(s)
        count, kept, score, label = TRT.EfficientNMS_TRT<box_coding = 1>(boxes, scores)"""
    weights = {"gain": noise(300), "to_boxes": noise(16, 4), "to_scores": noise(16, 10)}
    model = model_of("float[1,300,16] x", FOUR, body, **weights)
    checks = prove(model, tmp_path, precision="fp16").report.checks
    assert "the same decisions at EfficientNMS_TRT" in checks[-1].outputs[-1].note


def test_equal_scores_go_by_the_order_of_the_boxes(level, tmp_path):
    def feeds(draw):
        return crowd(draw) | {"scores": draw.among([0.1, 0.7, 1.0], draw.n, draw.m, 3)}

    sizes = {"n": (1, 1), "m": (400, 400)}
    agrees(efficient("box_coding = 0"), tmp_path, level, sizes=sizes, feeds=feeds, trials=4)

"""Loops whose sizes change stay loops, and are right for any sizes and data."""

import numpy as np
import pytest

from tests.rewrites.trials import holds
from tests.support import convert, parse
from trtgraft.core.errors import ConversionError

CONSTANTS = """<bool yes = {1}, int64 zero = {0}, int64 one = {1}, int64 two = {2},
        int64 twelve = {12},
    int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64[1] a3 = {3},
        int64[1] last = {-1},
    int64[1] back = {-3}, int64[1] end = {9223372036854775807}, int64[1] before = {-99},
    float nought = {0}, float half = {0.5}, float[1,4] start = {1, -2, 3, -4}, float[0,4] none = {},
    int64[3] heads = {-1, 2, 2}, int64[2] wide = {-1, 4}, int64[2] narrow = {-1, 2},
    float[4] gain = {1, 2, 3, 4},
        float[4,4] mix = {1, 0, -1, 0, 0, 1, 0, 1, 1, 1, 0, -1, 0, -1, 1, 0}>"""
ROWS = {"n": (1, 14)}


def over_rows(body, first="start", outputs="y", inputs="float[n,4] x"):
    """A loop over the rows `r` of x, whose state `v` becomes `more`."""
    return f"""({inputs}) => (float[k,4] y) {CONSTANTS} {{
        shape = Shape(x) n = Gather(shape, zero)
        {outputs} = Loop(n, yes, {first}) <body = b (int64 i, bool c, float[a,4] v) => (d, more) {{
            d = Identity(c) at = Unsqueeze(i, a0) r = Gather(x, at) {body} }}> }}"""


# Each computes float[1,4] s from the rows `v` so far, of which `r` is the next.
READERS = {
    "attention": """t = Transpose(v) q = MatMul(r, t) p = Softmax(q) s = MatMul(p, v)""",
    "heads": """h = Reshape(v, heads) k = Transpose<perm = [1, 2, 0]>(h)
        u = Transpose<perm = [1, 0, 2]>(h)
        q = MatMul(u, k) m = Trilu<upper = 0>(q) p = Softmax(m) o = MatMul(p, u)
        j = Transpose<perm = [1, 0, 2]>(o) f = Reshape(j, wide) s = Slice(f, last, end, a0)""",
    "positions": """z = Shape(v) l = Gather(z, zero) p = Range(zero, l, one) f = Cast<to = 1>(p)
        u = Unsqueeze(f, a1) e = Add(v, u) g = LayerNormalization(e, gain)
        s = ReduceMean<axes = [0]>(g)""",
    "window": "h = Slice(v, back, end, a0) s = ReduceMax<axes = [0]>(h)",
    "reversed": """h = Slice(v, last, before, a0, back) u = CumSum<reverse = 1>(h, zero)
        s = ReduceMin<axes = [0]>(u)""",
    "pairs": """h = Reshape(v, narrow) t = Transpose(h) f = Reshape(t, wide) g = Gemm(f, mix)
        s = Slice(g, a0, a1, a0)""",
    "best": "k = Gather<axis = 1>(v, zero) j = ArgMax(k) s = Gather(v, j)",
    "elements": """j = ArgMin<axis = 1>(v) e = GatherElements<axis = 1>(v, j)
        times = Concat<axis = 0>(a2, a1) t = Tile(e, times) m = Mul(t, r) s = ReduceSum(m, a0)""",
    "negative index": "h = Gather(v, last) s = Sub(h, r)",
    "split": """p, q = Split<axis = 1>(v) j = Concat<axis = 1>(q, p) e = Mul(j, v)
        s = ReduceSum(e, a0)""",
    "history": """stop = Add(at, a1) past = Slice(x, a0, stop, a0) e = Mul(past, v)
        s = ReduceSum(e, a0)""",
}


@pytest.mark.parametrize("name", READERS)
def test_a_growing_state_goes_in_a_buffer(name, tmp_path):
    text = over_rows(
        f"{READERS[name]} new = Sin(s) row = Add(new, r) more = Concat<axis = 0>(v, row)"
    )
    assert holds(text, tmp_path, sizes=ROWS, tolerance=1e-3, trials=8).ops.count("Loop") == 1


def test_attention_over_a_buffer_builds(level, tmp_path):
    text = over_rows(f"{READERS['heads']} row = Tanh(s) more = Concat<axis = 0>(v, row)")
    assert "Loop" in holds(text, tmp_path, level, ROWS, tolerance=1e-3, trials=6).ops


# Each selects some rows `more` from the state, or adds some to it.
CHANGES = {
    "sliding window": "j = Concat<axis = 0>(v, r) more = Slice(j, back, end, a0)",
    "filter": """j = Concat<axis = 0>(v, r) k = Gather<axis = 1>(j, zero)
        t = Gather<axis = 1>(r, one)
        keep = Less(t, k) more = Compress<axis = 0>(j, keep)""",
    "mask": """j = Concat<axis = 0>(r, v) k = Gather<axis = 1>(j, one) keep = Greater(k, nought)
        found = NonZero(keep) places = Transpose(found) more = GatherND(j, places)""",
    "best three": """j = Concat<axis = 0>(v, r) k = Gather<axis = 1>(j, zero) size = Shape(k)
        few = Min(size, a3) top, order = TopK(k, few) more = Gather(j, order)""",
    "ragged appends": """k = Gather<axis = 1>(x, zero) t = Gather<axis = 1>(r, zero)
        keep = Less(k, t)
        some = Compress<axis = 0>(x, keep) more = Concat<axis = 0>(v, some)""",
    "branches": """k = Gather<axis = 1>(v, zero) t = Gather<axis = 1>(r, zero) keep = Less(k, t)
        some = Compress<axis = 0>(v, keep) size = Size(some) is_empty = Equal(size, zero)
        more = If(is_empty) <then_branch = p () => (u) { u = Concat<axis = 0>(v, r) },
            else_branch = q () => (o) { top = Gather(some, last) o = Add(some, top) }>""",
    "assignment": """j = Concat<axis = 0>(v, r) k = Gather<axis = 1>(j, one) keep = Less(k, nought)
        found = NonZero(keep) places = Transpose(found) old = GatherND(j, places) new = Sub(r, old)
        more = ScatterND(j, places, new)""",
    "edge padding": """pads = Concat<axis = 0>(a0, a0, a2, a0) p = Pad<mode = "edge">(v, pads)
        more = Add(p, r)""",
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_state_whose_size_follows_the_data(name, tmp_path):
    proof = holds(over_rows(CHANGES[name]), tmp_path, sizes=ROWS, trials=12)
    assert proof.ops.count("Loop") == 1 and not proof.result.program.bounds


def test_a_condition_on_the_length_limits_the_buffer(level, tmp_path):
    text = f"""(float[1,4] x) => (float[k,4] y) {CONSTANTS} {{
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[a,4] v) => (d, more) {{
            s = ReduceMean<axes = [0]>(v) t = MatMul(s, mix) row = Sin(t)
        more = Concat<axis = 0>(v, row)
            shape = Shape(more) n = Gather(shape, zero) short = Less(n, twelve)
            top = ReduceMax<keepdims = 0>(row) low = Less(top, half) d = And(short, low) }}> }}"""
    proof = holds(text, tmp_path, level, feeds=lambda d: {"x": d.floats(1, 4) / d.among([2, 999])})
    assert "Loop" in proof.ops and not proof.result.program.bounds


def test_each_images_detections_are_filtered_suppressed_and_joined(level, tmp_path):
    text = f"""(float[n,9,4] boxes, float[n,9] scores) => (float[k,4] y) {CONSTANTS} {{
        shape = Shape(boxes) n = Gather(shape, zero) empty = SequenceEmpty()
        s = Loop(n, yes, empty) <body = b (int64 i, bool c, seq(float[]) v) => (d, more) {{
            d = Identity(c) box = Gather(boxes, i) score = Gather(scores, i)
            good = Greater(score, nought) found = NonZero(good) index = Squeeze(found, a0)
            b1 = Gather(box, index) s1 = Gather(score, index)
            b2 = Unsqueeze(b1, a0) s2 = Unsqueeze(s1, a0) s3 = Unsqueeze(s2, a0)
            iou = Constant<value = float[1] {{0.1}}>() chosen = NonMaxSuppression(b2, s3, a3, iou)
            order = Gather<axis = 1>(chosen, two) kept = Gather(b1, order)
            more = SequenceInsert(v, kept) }}>
        y = ConcatFromSequence<axis = 0>(s) }}"""
    assert "NonMaxSuppression" not in holds(text, tmp_path, level, ROWS, trials=12).ops


def test_masks_are_pasted_into_an_image_of_any_size(level, tmp_path):
    """The boxes may reach outside the image, and nothing limits their size."""
    text = f"""(float[n,1,3,3] masks, int64[n,4] boxes, float[h,w] image) => (float[n,h,w] y)
        {CONSTANTS} {{
        shape = Shape(masks) n = Gather(shape, zero) size = Shape(image)
        blank = Concat<axis = 0>(a0, size) first = ConstantOfShape(blank)
        y = Loop(n, yes, first) <body = b (int64 i, bool c, float[a,h,w] v) => (d, more) {{
            d = Identity(c) box = Gather(boxes, i) corner, extent = Split(box)
            at = Unsqueeze(i, a0) mask = Gather(masks, at) sizes = Concat<axis = 0>(a1, a1, extent)
            big = Resize<mode = "linear">(mask, "", "", sizes) flat = Squeeze(big, a0)
            far = Add(corner, extent) rest = Sub(size, far)
            pads = Concat<axis = 0>(a0, corner, a0, rest) placed = Pad(flat, pads)
            more = Concat<axis = 0>(v, placed) }}> }}"""

    def feeds(d):
        return {"boxes": np.hstack([d.integers(-1, 3, d.n, 2), d.integers(2, 40, d.n, 2)])}

    sizes = {"n": (0, 9), "h": (4, 9), "w": (4, 9)}
    proof = holds(parse(text), tmp_path, level, sizes, feeds, trials=12, validate=False)
    assert "Loop" in proof.ops and not proof.result.program.bounds


def heat_maps(limit):
    """Each heat map is resized to its box, which is clipped to the size that `limit` computes."""
    return f"""(float[n,1,3,3] maps, float[n,2] boxes, float[p] long, float[q] short)
        => (float[k,4] y) {CONSTANTS} {{
        shape = Shape(maps) n = Gather(shape, zero) {limit} most = Cast<to = 1>(side)
        clipped = Clip(boxes, half, most) extents = Ceil(clipped)
        y = Loop(n, yes, none) <body = b (int64 i, bool c, float[a,4] v) => (d, more) {{
            d = Identity(c) box = Gather(extents, i) extent = Cast<to = 7>(box)
            at = Unsqueeze(i, a0) small = Gather(maps, at) sizes = Concat<axis = 0>(a1, a1, extent)
            big = Resize<mode = "cubic">(small, "", "", sizes) flat = Flatten(big)
            peak = ReduceMax<axes = [1]>(flat) row = Mul(peak, gain)
            more = Concat<axis = 0>(v, row) }}> }}"""


@pytest.mark.parametrize(
    "limit", ["side = Identity(twelve)", "z = Shape(long) side = Gather(z, zero)"], ids=["12", "p"]
)
def test_a_heat_map_is_searched_at_the_size_of_its_clipped_box(limit, level, tmp_path):
    def feeds(d):
        return {"boxes": d.floats(d.n, 2) * 9}

    sizes = {"n": (1, 9), "p": (4, 14), "q": (1, 3)}
    proof = holds(heat_maps(limit), tmp_path, level, sizes, feeds, trials=12)
    assert "Loop" in proof.ops and not proof.result.program.bounds


def test_a_size_that_peaks_between_the_corners_is_no_capacity(tmp_path):
    limit = "z = Shape(short) rest = Slice(long, z, end) r = Shape(rest) side = Gather(r, zero)"
    with pytest.raises(ConversionError, match="nothing limits the size"):
        convert(heat_maps(limit), tmp_path, dims="n=1:4:40,p=4:12:20,q=1:8:16")


def test_a_size_that_grows_through_floats_is_not_limited_by_its_first_value(tmp_path):
    body = """z = Shape(v) f = Cast<to = 1>(z) sizes = Cast<to = 7>(f) ones = Expand(half, sizes)
        s = ReduceSum(ones, a0) more = Concat<axis = 0>(v, s)"""
    holds(over_rows(body), tmp_path, sizes=ROWS, trials=8)

from tests.rewrites.lowering.layers.forms import lowered, model_of


def test_planes_and_volumes_of_dynamic_size(level, tmp_path):
    nodes = ["plane = Shape(image) volume = Shape(scan)"]
    for aligned in (0, 1):
        nodes.append(f"y0{aligned} = AffineGrid<align_corners = {aligned}>(flat, plane)")
        nodes.append(f"y1{aligned} = AffineGrid<align_corners = {aligned}>(solid, volume)")
    inputs = "float[n,2,3] flat, float[n,3,4] solid, float[n,1,h,5] image, float[n,1,2,h,3] scan"
    model = model_of(inputs, nodes)
    proof = lowered("AffineGrid", model, tmp_path, level, dims={"n": "1:2:3", "h": "1:4:7"})
    assert "MatMul" not in proof.ops

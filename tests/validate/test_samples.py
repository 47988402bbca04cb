import json

import numpy as np
import onnx
import pytest
from polygraphy.json import save_json

from trtgraft.core.arrays import BFLOAT16
from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.validate.samples import read_samples

SPECS = [TensorSpec("x", "float32", ("n", 2)), TensorSpec("k", "int64", ("n",))]
SAMPLE = {"x": np.array([[1.5, -2]], np.float32), "k": np.array([7])}


def write_npz(folder):
    np.savez(folder / "sample.npz", **SAMPLE)
    return folder / "sample.npz"


def write_npy_per_input(folder):
    for name, array in SAMPLE.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def write_polygraphy(folder):
    save_json([SAMPLE], str(folder / "inputs.json"))
    return folder / "inputs.json"


def write_polygraphy_from_windows(folder):
    path = write_polygraphy(folder)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    return path


def write_test_data_set(folder, named=False):
    (folder / "test_data_set_0").mkdir()
    for index, (name, array) in enumerate(SAMPLE.items()):
        tensor = onnx.numpy_helper.from_array(array, name if named else None)
        onnx.save_tensor(tensor, str(folder / "test_data_set_0" / f"input_{index}.pb"))
    return folder / "test_data_set_0"


def write_other_types(folder):
    np.savez(folder / "sample.npz", x=SAMPLE["x"].astype(">f8"), k=SAMPLE["k"].astype(np.int32))
    return folder / "sample.npz"


@pytest.mark.parametrize(
    "write",
    [
        write_npz,
        write_npy_per_input,
        write_polygraphy,
        write_polygraphy_from_windows,
        write_test_data_set,
        lambda folder: write_test_data_set(folder, named=True).parent,
        write_other_types,
    ],
)
def test_every_format_gives_the_same_sample(write, tmp_path):
    [(_, feeds)] = read_samples([str(write(tmp_path))], SPECS)
    for name, array in SAMPLE.items():
        np.testing.assert_array_equal(feeds[name], array, strict=True)


def test_a_folder_of_samples_is_read_in_natural_order(tmp_path):
    for number in (10, 2):
        np.save(tmp_path / f"take {number}.npy", [number])
    (tmp_path / "notes.txt").write_text("not data")
    samples = read_samples([str(tmp_path)], SPECS[1:])
    assert [(name, *feeds["k"]) for name, feeds in samples] == [
        ("take 2.npy", 2),
        ("take 10.npy", 10),
    ]


def test_bfloat16_survives_a_npy_file(tmp_path):
    np.save(tmp_path / "h.npy", np.array([1.5], BFLOAT16))
    [(_, feeds)] = read_samples([str(tmp_path / "h.npy")], [TensorSpec("h", "bfloat16", (1,))])
    assert float(feeds["h"][0]) == 1.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"k": [0.5]}, "cannot represent"),
        ({"k": np.array([2**63], np.uint64)}, "cannot represent"),
        ({"x": [[1e300, 0]]}, "cannot represent"),
        ({"k": ["seven"]}, "cannot represent"),
        ({"x": np.zeros((1, 3))}, "takes nx2"),
        ({"xx": 0}, "Did you mean 'x'"),
    ],
)
def test_wrong_data_is_named(change, message):
    with pytest.raises(InputError, match=message):
        read_samples([SAMPLE | change], SPECS)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object), k=[1])
    entry = {"tensor": "gAI=", "polygraphy_class": "torch.Tensor"}
    (tmp_path / "a.json").write_text(json.dumps([{"x": entry, "k": [1]}]))
    for name in ("a.npz", "a.json"):
        with pytest.raises(InputError, match="Cannot read"):
            read_samples([str(tmp_path / name)], SPECS)


def test_no_sample_in_a_folder_is_passed_over(tmp_path):
    data, far = tmp_path / "data", tmp_path / "far"
    data.mkdir()
    far.mkdir()
    for path in (data / "x.npy", data / "x2.npy", far / "first.npy"):
        np.save(path, np.ones(2))
    np.savez(data / "other.npz", x=np.ones(2))
    (data / "linked").symlink_to(far)
    (far / "back").symlink_to(data)
    assert len(read_samples([str(data)], [TensorSpec("x", "float32", (2,))])) == 4


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "x.npz").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="git lfs pull"):
        read_samples([str(tmp_path / "x.npz")], [TensorSpec("x", "float32", (2,))])

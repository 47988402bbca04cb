import json
import tracemalloc

import numpy as np
import onnx
import pytest
from polygraphy.comparator import RunResults
from polygraphy.json import save_json

from tests.support import prove
from trtgraft.core.arrays import BFLOAT16
from trtgraft.core.errors import InputError
from trtgraft.core.interface import TensorSpec
from trtgraft.core.options import Options
from trtgraft.validate.inputs import samples

SPECS = [TensorSpec("x", "float32", ("n", 2)), TensorSpec("k", "int64", ("n",))]
SAMPLE = {"x": np.array([[1.5, -2]], np.float32), "k": np.array([7])}


def read(specs, outputs=(), **options):
    return samples.read_samples(Options.parse(options), specs, outputs)


def read_samples(sources, specs):
    return [(case.name, case.feeds) for case in read(specs, inputs=sources)[0]]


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
        ({"x": np.zeros((1, 3))}, r"takes \[n, 2\]"),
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


ONE = [TensorSpec("image", "float32", (2,))]
ANSWER = [TensorSpec("y", "float32", (2,))]


def save_each(folder, *names):
    for number, name in enumerate(names):
        path, array = folder / name, np.full(2, number, np.float32)
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            if path.suffix.lower() == ".pb":
                file.write(onnx.numpy_helper.from_array(array).SerializeToString())
            else:
                np.save(file, array)


def firsts(cases):
    return [[float(array[0]) for array in case.feeds.values()] for case in cases]


@pytest.mark.parametrize(
    ("names", "files", "used", "left_out"),
    [
        ("image", ["cat.npy", "dog.NPY", "image.npy"], [[0], [1], [2]], []),
        ("ab", ["a.npy", "b.npy", "a_2.npy", "b_2.npy"], [[0, 1], [2, 3]], []),
        ("ab", ["a.npy", "b.npy", "a_old.npy", "cat.jpg"], [[0, 1]], ["a_old.npy", "cat.jpg"]),
        ("image", ["input_0.npy", "output_0.npy"], [[0]], ["output_0.npy"]),
        ("image", ["image.npy", "labels.npy"], [[0]], ["labels.npy"]),
        ("image", ["s0/input_0.pb", "s1/input_0.PB", "s1/output_0.pb"], [[0], [1]], []),
    ],
)
def test_every_file_is_used_or_named(names, files, used, left_out, tmp_path):
    save_each(tmp_path, *files)
    specs = ONE if names == "image" else [TensorSpec(name, "float32", (2,)) for name in names]
    cases, warnings = read(specs, ANSWER, inputs=tmp_path)
    assert firsts(cases) == used
    assert [name for name in files if name in " ".join(warnings)] == left_out


def test_pb_files_may_be_named_one_by_one(tmp_path):
    save_each(tmp_path, "input_0.pb", "input_1.pb")
    pair = [TensorSpec(name, "float32", (2,)) for name in "ab"]
    assert firsts(read(ONE, inputs=tmp_path / "input_1.pb")[0]) == [[1]]
    assert firsts(read(pair, inputs=sorted(tmp_path.iterdir()))[0]) == [[0, 1]]


def test_labels_do_not_stop_a_run(tmp_path):
    np.savez(tmp_path / "a.npz", image=np.ones(2), label=np.array({"cat": 1}))
    (tmp_path / "labels.json").write_text('{"0": "cat"}')
    cases, warnings = read(ONE, inputs=tmp_path)
    assert firsts(cases) == [[1]] and "'label'" in warnings[0] and "labels.json" in warnings[1]


def test_a_loaders_notes_do_not_stop_a_run():
    notes = {"meta": {"id": 1}, "label": None, "boxes": [[1], [1, 2]]}
    cases, warnings = read(ONE, inputs=iter([{"image": np.ones(2), **notes}]))
    assert firsts(cases) == [[1]] and len(warnings) == 3
    with pytest.raises(InputError, match="'image' holds Python objects"):
        read(ONE, inputs={"image": None})


def test_a_misspelt_input_is_named():
    with pytest.raises(InputError, match="Did you mean 'image'"):
        read(ONE, inputs={"imag": np.ones(2)})


def test_a_data_set_brings_its_outputs_even_with_no_inputs(tmp_path):
    save_each(tmp_path, "other.txt", "test_data_set_0/output_0.pb")
    [case], _ = read([], ANSWER, inputs=tmp_path)
    assert (case.feeds, list(case.expected["y"]), case.expected_is_explicit) == ({}, [1, 1], False)


def test_expected_outputs_are_paired_in_order(tmp_path):
    save_each(tmp_path, "in/2.npy", "in/10.npy", "out/2.npy", "out/10.npy")
    cases, warnings = read(ONE, ANSWER, inputs=tmp_path / "in", expected=tmp_path / "out")
    assert [case.expected["y"][0] for case in cases] == [2, 3] and not warnings
    with pytest.raises(InputError, match=r"1 set\(s\) of outputs, for 2"):
        read(ONE, ANSWER, inputs=tmp_path / "in", expected=tmp_path / "out" / "2.npy")
    with pytest.raises(InputError, match="no output 'z'"):
        read(ONE, ANSWER, inputs={"image": [1, 2]}, expected={"z": [1, 2]})


def test_one_folder_may_hold_inputs_and_outputs(tmp_path):
    save_each(tmp_path, "input_0.npy", "output_0.npy")
    [case], warnings = read(ONE, ANSWER, inputs=tmp_path, expected=tmp_path)
    assert (case.feeds["image"][0], case.expected["y"][0], warnings) == (0, 1, [])


def test_polygraphy_results_serve_as_expected_outputs(tmp_path):
    results = RunResults()
    results.add([{"y": np.array([3, 4], np.float32)}], runner_name="onnxrt")
    results.save(str(tmp_path / "outputs.json"))
    [case], _ = read(ONE, ANSWER, inputs={"image": [1, 2]}, expected=tmp_path / "outputs.json")
    assert list(case.expected["y"]) == [3, 4]


def test_an_iterable_may_fill_one_buffer_again():
    def batches(buffer):
        for number in range(3):
            buffer[:] = number
            yield {"image": buffer}

    specs = [TensorSpec("image", "float32", ("n",))]
    assert firsts(read(specs, inputs=batches(np.zeros(2**19, np.float32)))[0]) == [[0], [1], [2]]


@pytest.mark.parametrize("given", [iter(()), [(np.ones(2), 7)], np.ones(2), 3])
def test_an_iterable_of_something_else_is_refused(given):
    with pytest.raises(InputError, match="--inputs"):
        read(ONE, inputs=given)


def test_a_loader_script_may_import_its_neighbours(tmp_path):
    (tmp_path / "my_preprocessing.py").write_text("prepare = lambda n: {'image': [n, n]}")
    script = tmp_path / "loader.py"
    script.write_text(
        "from my_preprocessing import prepare\n"
        "def load_data(): yield from map(prepare, (4, 5))\n"
        "def other(): return [prepare(6)]"
    )
    assert firsts(read(ONE, data_loader_script=script)[0]) == [[4], [5]]
    assert firsts(read(ONE, data_loader_script=f"{script}:other")[0]) == [[6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no load_data"),
        ("def load_data(): return []", "yielded nothing"),
        ("def load_data(): yield [1, 2]", "Item 1 .* is a list"),
        ("def load_data(): yield 1 / 0", "ZeroDivisionError"),
        ("def load_data(:", "SyntaxError"),
    ],
)
def test_a_faulty_loader_script_is_explained(text, message, tmp_path):
    (tmp_path / "loader.py").write_text(text)
    with pytest.raises(InputError, match=message):
        read(ONE, data_loader_script=tmp_path / "loader.py")


def test_samples_are_not_held_in_memory(tmp_path):
    def peak(count):
        tracemalloc.start()
        samples = ({"x": np.full((n % 2 + 1, 2**18), n, np.float32)} for n in range(count))
        text = "(float[b,n] x) => (float[b,n] y) { y = Neg(x) }"
        assert prove(text, tmp_path, inputs=samples).report.passed
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(16) < peak(4) + 2**22  # The twelve more samples take 18 MB.

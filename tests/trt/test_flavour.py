"""TensorRT 10 and 11 cannot run here, but their real bindings import against empty libraries."""

import ast
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trtgraft
import trtgraft_plugins
from tests.peers import peer
from trtgraft.core.target import RTX, STANDARD
from trtgraft.trt import flavour
from trtgraft.trt.gpu import Gpu

SYMBOLS = (
    "createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL "
    "createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry "
    "getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"
)
CONVERTER, PLUGINS = (Path(package.__file__).parent for package in (trtgraft, trtgraft_plugins))
CALLERS = [
    *(
        path
        for folder in ("trt", "engine", "runtime")
        for path in (CONVERTER / folder).glob("*.py")
    ),
    *(PLUGINS / "runtime").glob("*.py"),
]
# We use these only after checking that the flavour is RTX.
RTX_ONLY = {
    *("ComputeCapability", "SM75", "num_compute_capabilities", "set_compute_capability"),
    *("DynamicShapesKernelSpecializationStrategy", "EAGER"),
    *("dynamic_shapes_kernel_specialization_strategy", "create_runtime_config"),
    *("create_runtime_cache", "set_runtime_cache", "deserialize"),
    *("IAttentionInputLayer", "attention"),
}


def facts_of(module, **environment):
    command = [sys.executable, Path(__file__).with_name("bindings.py"), module]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    if not (compiler := shutil.which("cc")):
        pytest.skip("needs a C compiler, to make empty libraries")
    folder = tmp_path_factory.mktemp("libraries")
    (folder / "empty.c").write_text(
        "".join(f"void {name}(void) {{}}\n" for name in SYMBOLS.split())
    )
    subprocess.run([compiler, "-shared", "-fPIC", "empty.c", "-o", "empty"], cwd=folder, check=True)
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        for major in (10, 11):
            shutil.copyfile(folder / "empty", folder / f"lib{name}.so.{major}")
    return folder


@pytest.fixture(scope="module")
def rtx():
    return facts_of("tensorrt_rtx")


@pytest.fixture(scope="module", params=["tensorrt-10", "tensorrt-11"])
def standard(request, libraries):
    path = os.pathsep.join([str(peer(request.param)), *sys.path])
    return facts_of("tensorrt_bindings", PYTHONPATH=path, LD_LIBRARY_PATH=str(libraries))


def our_nodes(kind):
    trees = (ast.parse(path.read_text("utf-8")) for path in CALLERS)
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


def owners(facts):
    """Map each member's name to the full names under which the bindings have it."""
    found = {}
    for name in facts["names"]:
        found.setdefault(name.rpartition(".")[2], set()).add(name)
    return found


def test_each_name_that_we_reach_from_the_module_exists(standard):
    chains = {ast.unparse(node) for node in our_nodes(ast.Attribute)}
    modules = ("trt.api.", "self._trt.api.", "api.", "self.trt.", "trt.")
    ours = {name for name in dir(flavour.TensorRT) if name[0] != "_"} | {"api", "target", "logger"}
    used = {
        chain.removeprefix(next(filter(chain.startswith, modules)))
        for chain in chains
        if chain.startswith(modules) and "(" not in chain and "__" not in chain
    }
    used = {
        n for n in used if n.partition(".")[0] not in ours and RTX_ONLY.isdisjoint(n.split("."))
    }
    assert {"OnnxParser", "LayerType.PLUGIN_V3", "IPluginV3OneBuild"} <= used
    assert used - standard["names"].keys() == set()


def test_each_member_that_we_use_on_rtx_is_on_the_same_class(standard, rtx):
    on_rtx, on_standard = owners(rtx), owners(standard)
    used = {node.attr for node in our_nodes(ast.Attribute)} & on_rtx.keys()
    used -= {name for kind in (dict, list, str, Path, io.BytesIO) for name in dir(kind)}
    assert {"execute_async_v3", "set_shape_input", "create_runtime_cache"} <= used
    missing = {name for name in used if on_rtx[name].isdisjoint(on_standard.get(name, ()))}
    assert missing - RTX_ONLY == set()


def test_the_calls_that_only_tensorrt_gets_have_the_parameters_that_we_pass(standard):
    calls = {
        "OnnxParser.parse": "path",
        "IBuilderConfig.create_timing_cache": "serialized_timing_cache",
        "IBuilderConfig.set_timing_cache": "ignore_mismatch",
        "ITimingCache.combine": "ignore_mismatch",
        "IPluginRegistry.load_library": "plugin_path",
    }
    assert [call for call, name in calls.items() if f"{name}:" not in standard["names"][call]] == []


def test_a_plugin_gets_its_fields_whole(standard, rtx):
    for facts in (standard, rtx):
        assert (facts["alpha"], facts["list"]) == (0.125, [3, 4, 2**40])


@pytest.mark.parametrize(
    ("source", "chosen"),
    [
        ("__version__ = '8.6.1'", RTX),
        ("raise ImportError('libnvinfer.so.10: cannot open shared object file')", RTX),
        ("import os; os._exit(134)", RTX),
        ("__version__ = '10.8.0.43'", STANDARD),
    ],
    ids=["old", "incomplete", "crashing", "usable"],
)
def test_auto_passes_over_a_tensorrt_that_is_of_no_use(source, chosen, tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(flavour, "import_problem", flavour.import_problem.__wrapped__)
    monkeypatch.setattr(flavour, "find_gpu", lambda: Gpu("any", (8, 6), (13, 0)))
    assert (flavour.choose_flavour("auto"), flavour.choose_flavour("tensorrt")) == (
        chosen,
        STANDARD,
    )
    monkeypatch.setattr(flavour, "find_gpu", lambda: None)
    assert flavour.choose_flavour("auto") == RTX


@pytest.mark.parametrize(("packages", "blamed"), [(13, True), (12, False)])
def test_a_cuda_12_driver_is_blamed_only_with_cuda_13_packages(packages, blamed, monkeypatch):
    monkeypatch.setattr(flavour, "CUDA_MAJOR", packages)
    advice = flavour.advice_for(flavour.Target(RTX, "1.7.1"), Gpu("any", (9, 0), (12, 9)))
    assert ("driver 580" in advice, "tensorrt-rtx-cu12==1.6" in advice) == (blamed, not blamed)

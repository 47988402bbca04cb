import json

import pytest

import trtgraft
from tests.support import cli, parse, save
from trtgraft.cli.flags import respell_builder_flags
from trtgraft.core.build_options import BuildOptions, parse_build_options
from trtgraft.core.errors import InputError

PRODUCT = "(float[256,256] x) => (float[256,256] y) { p = MatMul(x, x)  y = Softmax(p) }"


def builder_of(plan):
    return json.loads(plan.with_suffix(".engine.json").read_text())["recipe"]["builder"]


def test_trtexecs_flags_mean_what_ours_do():
    flags = "--memPoolSize=workspace:1.5G,tacticSharedMem:64K --maxAuxStreams 0 --sparsity=enable"
    flags += " --computeCapabilities=8.9,sm_86 --allowWeightStreaming --builderOptimizationLevel=5"
    entries = [word.removeprefix("--builder=") for word in respell_builder_flags(flags.split())]
    ours = {"workspace": 1536, "tactic_shared_memory": "65536B", "aux_streams": 0, "sparsity": True}
    ours |= {"compute_capabilities": [86, 89], "weight_streaming": True, "optimization_level": 5}
    expected = BuildOptions(3 * 2**29, None, 2**16, 5, 0, True, (86, 89), weight_streaming=True)
    assert parse_build_options(entries) == parse_build_options(ours) == expected
    assert parse_build_options(expected.entries) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("workspce=1G", "Did you mean 'workspace'"),
        ("workspace=lots", "a size, such as"),
        ("workspace", "a size, such as"),
        ("memPoolSize=dlaSRAM:1", "no option 'dlaSRAM'"),
        ("optimization_level=6", "0 to 5"),
        ("sparsity=force", "true or false"),
        ({"timing_cache": 3}, "a path"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(InputError, match=message):
        parse_build_options(given)


@pytest.mark.parametrize(
    "flag",
    [
        "--versionCompatible",
        "--hardwareCompatibilityLevel=ampere+",
        "--timingCacheFile=t",
        "--computeCapabilities=90",
    ],
)
def test_an_option_that_rtx_lacks_is_an_error(flag, tmp_path):
    done = cli("convert", save(PRODUCT, tmp_path), flag)
    assert done.returncode == 2 and " has no " in done.stderr


def test_options_are_recorded_replayed_and_part_of_the_caches_key(level, tmp_path):
    plan, again, common = (
        tmp_path / "a.engine",
        tmp_path / "b.engine",
        {"cache": tmp_path / "c", "require": level},
    )
    options = {"workspace": "1G", "optimization_level": 1, "aux_streams": 0, "sparsity": True}
    options |= {"weight_streaming": True, "verbose": True}
    assert trtgraft.convert(parse(PRODUCT), plan, builder=options, **common).passed
    assert "[VERBOSE]" in (tmp_path / "a.engine.log").read_text()
    report = trtgraft.convert(parse(PRODUCT), again, replay=plan, builder="aux_streams=1", **common)
    assert report.passed and not report.cached and not (tmp_path / "b.engine.log").exists()
    assert builder_of(plan)["workspace"] == 2**30
    assert builder_of(again) == builder_of(plan) | {"aux_streams": 1, "verbose": False}


@pytest.mark.builds
def test_the_builder_heeds_a_memory_limit(tmp_path):
    with pytest.raises(trtgraft.Error, match="Raise the limits on its memory"):
        trtgraft.convert(parse(PRODUCT), tmp_path / "m.engine", builder="workspace=1B")

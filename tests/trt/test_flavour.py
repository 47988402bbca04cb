"""The calls that only TensorRT 10 and 11 get, made on RTX's bindings, which have them too."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from tests.support import parse
from trtgraft.core.errors import MachineError
from trtgraft.core.target import RTX, STANDARD, Target
from trtgraft.engine.parser import new_parser
from trtgraft.trt.flavour import check_can_build, create_builder, import_tensorrt, parse_file
from trtgraft.trt.kernel_caches import keeping_caches, timing_cache

rtx = import_tensorrt(RTX)
standard = replace(rtx, target=Target(STANDARD, "10.8.0"))


@pytest.mark.no_gpu
def test_only_rtx_builds_without_a_gpu():
    check_can_build(rtx)
    with pytest.raises(MachineError, match="--tensorrt rtx"):
        check_can_build(standard)


def test_parsing_from_memory_finds_the_weights_beside_the_model(tmp_path):
    model = parse("(float[512] x) => (float[512] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(512, np.float32), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights")

    def parses():
        _network, parser = new_parser(rtx, create_builder(rtx))
        return parse_file(standard, parser, tmp_path / "m.onnx")

    assert parses()
    (tmp_path / "weights").unlink()
    assert not parses()
    rtx.take_errors()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_timings_with_and_without_tf32_are_kept_apart(tmp_path):
    def files_after_a_build(tf32):
        config = create_builder(rtx).create_builder_config()
        (config.set_flag if tf32 else config.clear_flag)(rtx.api.BuilderFlag.TF32)
        with keeping_caches(tmp_path), timing_cache(standard, config):
            pass
        return len(list((tmp_path / "timing").iterdir()))

    assert [files_after_a_build(tf32) for tf32 in (True, True, False)] == [1, 1, 2]

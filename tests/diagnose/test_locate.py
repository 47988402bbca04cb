"""The search, handed runners of our own: ONNX Runtime on a model with a planted fault."""

import numpy as np
import onnx
import pytest

from benchmarks.diagnose import deep_model, with_fault
from tests.support import parse, workload_for
from trtgraft.commands.diagnosis_text import tell_location
from trtgraft.core.errors import ConversionError
from trtgraft.core.options import Options
from trtgraft.core.report import Report
from trtgraft.diagnose.evidence import Examiner
from trtgraft.diagnose.locate import locate
from trtgraft.validate.oracle import Oracle
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.validator import Validator

AMPLIFIER = """(float[64] x) => (float[64] y) <float big = {1e4}, float gain = {1}> {
    a = Tanh(x)  b = Mul(a, gain)  c = Mul(b, big)  d = Sin(c)  y = Neg(d) }"""


def search(folder, model, fault, budget=99, rewrite=lambda variant: variant):
    """`fault` turns a variant of the model into the graph that runs in its place. `rewrite` is
    the part of that which the CPU would show too."""
    workload = workload_for(model, folder)
    model, [case], runs = workload.model, workload.cases, []

    def on_cpu(variant):
        return Oracle(repaired(rewrite(variant), model.folder), model.folder).run(case.feeds)

    def trace(variant):
        runs.append(variant)
        return on_cpu(fault(variant))

    examiner = Examiner(
        model,
        Validator(model, [case], Options().tolerances),
        case,
        "tf32",
        [s.name for s in model.outputs],
    )
    outputs = trace(model.proto)
    assert examiner.wrong_outputs(outputs)
    location = locate(examiner, model.proto, outputs, trace, on_cpu, lambda: len(runs) < budget)
    tell_location(report := Report("diagnose", "m"), location, examiner.wiring)
    return report, len(runs)


def edited(*changes):
    def fault(variant):
        text = onnx.printer.to_text(variant)
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        return parse(text)

    return fault


def shows(variant, tensor):
    return any(info.name == tensor for info in variant.graph.output)


@pytest.mark.parametrize("index", [0, 9, 18, 24])
def test_one_more_run_names_the_node(tmp_path, index):
    model = deep_model(1)
    report, runs = search(tmp_path, model, lambda variant: with_fault(variant, index))
    node = model.graph.node[index]
    assert (report.diagnosis.kind, report.diagnosis.node, runs) == ("faulty", node.name, 2)
    assert report.diagnosis.first_divergent == node.output[0]


def test_a_node_that_amplifies_rounding_is_not_called_faulty(tmp_path):
    report, _ = search(tmp_path, AMPLIFIER, edited(("gain =  {1}", "gain = {1.00001}")))
    assert (report.diagnosis.kind, report.diagnosis.node) == ("amplified", "Sin_d")
    assert "no node is at fault" in report.summary


def test_a_small_fault_is_blamed_and_not_the_node_where_it_shows(tmp_path):
    report, _ = search(tmp_path, AMPLIFIER, edited(("gain =  {1}", "gain = {1.0005}")))
    found = report.diagnosis
    assert (found.kind, found.node, found.first_divergent) == ("faulty", "Mul_b", "d")


def test_a_harmless_fault_is_not_blamed_for_a_later_one(tmp_path):
    model = """(float[64] x) => (float[64] y) {
        a = Tanh(x)  b = Sign(a)  c = Mul(b, x)  d = Cos(c)  y = Neg(d) }"""
    report, _ = search(tmp_path, model, edited(("= Tanh", "= Erf"), ("= Cos", "= Sin")))
    assert (report.diagnosis.node, report.details["also wrong for their inputs"]) == ("Cos_d", "a")


@pytest.mark.parametrize("in_the_rewrite", [False, True])
def test_a_tensor_to_which_a_rewrite_gave_another_meaning_is_not_blamed(tmp_path, in_the_rewrite):
    model = """(float[64] x) => (float[64] y) {
        a = Exp(x)  b = Reciprocal(a)  c = Cos(b)  y = Neg(c) }"""
    same, wrong = [("a = Exp", "a = Neg"), ("b = Reciprocal", "b = Exp")], [("= Cos", "= Sin")]
    fault, rewrite = ([], same + wrong) if in_the_rewrite else (wrong, same)
    report, _ = search(tmp_path, model, edited(*fault), rewrite=edited(*rewrite))
    assert (report.diagnosis.node, report.diagnosis.first_divergent) == ("Cos_c", "c")


def test_a_fault_that_needs_fusion_is_narrowed_to_the_fused_nodes(tmp_path):
    def fault(variant):
        return variant if shows(variant, "lifted0") else with_fault(variant, 14)

    report, runs = search(tmp_path, deep_model(1), fault)
    assert report.diagnosis.nodes == ("make_lifted0", "make_product0") and runs < 14
    assert "'lifted0' an output cures the fault" in report.warnings[0]
    report, _ = search(tmp_path, deep_model(1), fault, budget=4)
    assert "make_product0" in report.diagnosis.nodes and "cut short" in report.warnings[0]


def test_outputs_that_break_the_build_are_left_out(tmp_path):
    def fault(variant):
        if shows(variant, "square0") or shows(variant, "gate0"):
            raise ConversionError("the builder failed")
        return with_fault(variant, 12)

    assert search(tmp_path, deep_model(1), fault)[0].diagnosis.node == "make_error0"


def test_a_wrong_shape_is_traced_to_its_node(tmp_path):
    model = """(float[4,4] x) => (float[4,4] y) {
        a = Abs(x)  b = ReduceMax<axes = [0]>(a)  c = Neg(b)  y = Add(c, x) }"""
    report, _ = search(tmp_path, model, edited(("[0]", "[1]")))
    assert report.diagnosis.node == "ReduceMax_b"
    assert "its shape is 4x1, not 1x4" in report.details["faulty tensor"]


def test_noise_and_subgraphs_are_no_obstacle(tmp_path):
    model = """(float[64] x) => (float[64] y) <bool yes = {1}> {
        n = RandomNormalLike(x)  a = Add(x, n)  b = Cos(a)
        y = If(yes) <then_branch = t () => (float[64] p) { p = Neg(b) },
                     else_branch = e () => (float[64] q) { q = Abs(b) }> }"""
    report, _ = search(tmp_path, model, edited(("= Cos", "= Sin")))
    assert report.diagnosis.node == "Cos_b" and "also wrong for their inputs" not in report.details
    assert search(tmp_path, model, edited(("= Neg", "= Relu")))[0].diagnosis.node == "If_y"


def test_a_wrong_index_that_the_reference_rejects_is_still_traced(tmp_path):
    model = parse("""(float[4,3] x) => (float[4,3] y) {
        a = Abs(x)  i = ArgMax<axis = 1, keepdims = 0>(a)  j = Abs(i)  y = Gather(x, j) }""")
    workload = workload_for(model, tmp_path)
    [case] = workload.cases
    validator = Validator(workload.model, [case], Options().tolerances)
    examiner = Examiner(workload.model, validator, case, "fp32", ["y"])
    trace = Oracle(examiner.wiring.showing("aij"), workload.model.folder).run(case.feeds)
    finding = examiner.examine(trace | {"j": trace["j"] + 99, "y": np.zeros((4, 3), np.float32)})
    assert finding.fault.output == "j"

"""`diagnose`: go as `convert` goes, and at the first failure look for its cause."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

from trtgraft.commands import diagnosis_text, machine, strict
from trtgraft.commands.latency import usual_feeds
from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import ConversionError, InputError
from trtgraft.core.job import Job
from trtgraft.core.precision import HALF_TYPES, built_as, judged_as
from trtgraft.core.progress import announce
from trtgraft.core.report import FAILED, Decision, Diagnosis, Report
from trtgraft.diagnose import trials
from trtgraft.diagnose.evidence import Examiner
from trtgraft.diagnose.locate import locate
from trtgraft.diagnose.pieces import Pieces
from trtgraft.diagnose.repro import write_repro
from trtgraft.diagnose.sandbox import Sandbox
from trtgraft.diagnose.shrink import shrink
from trtgraft.graph.io.load import inline_functions
from trtgraft.graph.parts.stages import Piece
from trtgraft.pipeline import Pipeline
from trtgraft.pipeline.half import HalfGraphs, starting_precision
from trtgraft.pipeline.subject import Runner
from trtgraft.report.summary import summarise
from trtgraft.validate.cases import Case
from trtgraft.validate.oracle import Oracle, OracleError
from trtgraft.validate.validator import Validator

_SHARE_OF_TIMEOUT = 0.8  # the rest is for writing down what was found

_Starter = Callable[[onnx.ModelProto], Runner]


def diagnose(job: Job, folder: Path, report: Report) -> None:
    with closing(Sandbox(job.max_builds, job.options.timeout * _SHARE_OF_TIMEOUT)) as sandbox:
        try:
            _Inquiry(job, folder, report, sandbox).run()
        except OracleError as problem:
            raise ConversionError(f"There is nothing to compare with: {problem}.") from None
        finally:
            if report.diagnosis:
                report.diagnosis = replace(report.diagnosis, builds=sandbox.builds)
                report.details["builds"] = sandbox.builds


class _Inquiry:
    def __init__(self, job: Job, folder: Path, report: Report, sandbox: Sandbox) -> None:
        assert job.model
        self._job, self._report, self._sandbox = job, report, sandbox
        self._options = options = job.options
        asked = starting_precision(options)
        report.precision = self._precision = "fp16" if asked == "auto" else asked
        self._reference = self._subject = Pipeline(job.model, folder, report)
        self._reference.configure(options)
        if job.against:
            (folder / "against").mkdir()
            self._subject = Pipeline(job.against, folder / "against", report)
            _check_pair(self._reference, self._subject, job.against)
            self._subject.configure(options)
        trt = machine.start_for_building(options.tensorrt, self._precision)
        self._obstacle = machine.obstacle_to_running(trt, folder, options.require, report)
        self._rewritten = strict.as_replayed(self._subject, self._subject.rewrite_for(trt))

    def run(self) -> None:
        report = self._report
        # The graph is quicker to look into, but whoever requires engines is shown their evidence.
        if self._options.require != "engine" and self._finds_fault("graph", self._on_cpu):
            return
        if self._precision in HALF_TYPES:
            half = HalfGraphs(self._subject, self._rewritten, self._precision)
            self._rewritten = half.adopt(half.first_choice())
            self._precision = report.precision or self._precision
        try:
            self._build(self._rewritten.model)
        except ConversionError as failure:
            if isinstance(failure, trials.RefusedError):
                self._stop_at_named(failure.blockers)
            self._shrink(str(failure))
            return
        if self._obstacle or not self._finds_fault("engine", self._on_gpu):
            report.conclude("build" if self._obstacle else "engine")
            report.summary = f"no fault found; {summarise(report, self._obstacle)}"

    def _stop_at_named(self, decisions: list[Decision]) -> None:
        """A refusal that names its nodes needs no search."""
        named = [d for d in decisions if d.action == "refused" and d.op]
        if named:
            report, first = self._report, named[0]
            report.decisions += [d for d in named if d not in report.decisions]
            report.diagnosis = Diagnosis(
                "refused", first.node, first.op, (*(d.node for d in named),)
            )
            self._subject.stop_at_blockers()

    def _build(self, model: onnx.ModelProto) -> None:
        announce("building the engine", f"build {self._sandbox.builds + 1}")
        variant = replace(self._rewritten, model=model)
        self._sandbox.build(trials.build_whole, self._subject, variant, self._options)

    def _on_gpu(self, model: onnx.ModelProto) -> Runner:
        if model is not self._rewritten.model:  # which `run` has just built
            self._build(model)
        announce("loading the engine")
        self._sandbox.call(trials.load_whole, self._options)
        return partial(self._sandbox.call, trials.run_whole)

    def _on_cpu(self, model: onnx.ModelProto) -> Runner:
        folder, rewritten = self._subject.model.folder, self._rewritten
        if self._subject.is_cast:
            run = self._subject.emulator(model, rewritten)
        else:
            run = Oracle(
                self._subject.runnable(model, rewritten), folder, bounds=rewritten.bounds
            ).run
        carried = {c.tensor for c in rewritten.interface_changes if c.kind == "retyped"}
        types = {s.name: s.dtype for s in self._reference.model.outputs if s.name in carried}
        return lambda feeds: {
            name: array.astype(types.get(name, array.dtype), copy=False)
            for name, array in run(feeds).items()
        }

    def _finds_fault(self, level: str, start: _Starter) -> bool:
        report, model, cases = self._report, self._reference.model, self._reference.cases
        precision = "fp32" if level == "graph" else judged_as(self._precision)
        noise = "stock" if level == "engine" and self._rewritten.random == "stock" else "seeded"
        outputs: dict[int, Feeds] = {}  # by the id of a case's feeds

        def recording(feeds: Feeds) -> Feeds:
            outputs[id(feeds)] = run(feeds)
            return outputs[id(feeds)]

        try:
            validator, run = Validator(model, cases, self._options), start(self._rewritten.model)
            checks = validator.check(level, recording, precision, noise)
        except OracleError as problem:
            report.warn(f"The {level} was not checked: {problem}.")
            return False
        report.checks += checks
        report.warn(*validator.warnings)
        wrong = {(c.case, o.output) for c in checks for o in c.outputs if o.verdict == FAILED}
        if not wrong:
            return False
        report.conclude(level)
        report.summary = summarise(report)
        for case in sorted(cases, key=lambda case: sum(a.size for a in case.feeds.values())):
            watched = {output for name, output in wrong if name == case.name}
            if watched and (given := outputs.get(id(case.feeds))):
                examiner = Examiner(model, validator, case, precision, watched)
                if examiner.wrong_outputs(given):  # two cases may have one name
                    self._locate(examiner, case, given, start)
                    break
        return True

    def _locate(self, examiner: Examiner, case: Case, outputs: Feeds, start: _Starter) -> None:
        report = self._report
        report.details["inputs"] = case.name + " (generated)" * case.generated
        location = locate(
            examiner,
            self._rewritten.model,
            outputs,
            lambda variant: start(variant)(case.feeds),
            lambda variant: self._on_cpu(variant)(case.feeds),
            lambda: self._sandbox.has_budget,
        )
        diagnosis_text.tell_location(report, location, examiner.wiring)
        graph = self._job.against or "the rewritten graph"
        subject = "the engine" if report.level == "engine" else graph
        report.summary = f"{subject} differs from the model; {report.summary}"

    def _shrink(self, failure: str) -> None:
        report, subject, rewritten = self._report, self._subject, self._rewritten
        model, folder = rewritten.model, subject.model.folder
        if model.functions and not rewritten.target.imports_plugins:
            model = inline_functions(model)  # a piece is one engine, so it can have no stages
        announce("measuring every tensor")
        usual = usual_feeds(subject)
        runs = [usual, *(case.feeds for case in subject.cases if case.feeds is not usual)]
        pieces = Pieces(model, folder, report.profile, runs)

        def build(piece: Piece) -> None:
            setting = (folder, rewritten.target, built_as(self._precision), self._options)
            self._sandbox.build(trials.build_piece, piece, *setting)

        kept, least = shrink(pieces, failure, build, lambda: self._sandbox.has_budget)
        nodes, piece = [pieces.wiring.nodes[index] for index in kept], pieces.of(kept)
        report.passed, report.exit_status = False, ConversionError.exit_status
        report.diagnosis = diagnosis_text.diagnosis("unbuildable", nodes)
        report.details["error"] = failure = failure.partition(". Check that the min")[0]
        for node in nodes[:10]:
            if origin := rewritten.origins.get(node.name):
                report.details[f"node {node.name}"] = f"stands in for the model's {origin!r}"
        if not least:
            report.warn("Shrinking was cut short. Raise --max-builds or --timeout to go further.")
        if piece and self._job.output:
            write_repro(pieces, piece, failure, folder, self._job.output, report)
        total = len(pieces.wiring.nodes)
        found = f"{len(nodes)} of its {total} nodes fail in the same way"
        found = found if len(nodes) < total else "no smaller part was found to fail in the same way"
        report.summary = f"the model does not build; {found}: {diagnosis_text.listed(nodes)}"


def _check_pair(reference: Pipeline, subject: Pipeline, path: Path) -> None:
    for kind in ("inputs", "outputs"):
        ours, theirs = ({s.name for s in getattr(p.model, kind)} for p in (reference, subject))
        if ours != theirs:
            raise InputError(
                f"{path} and the model differ in the {kind} {', '.join(sorted(ours ^ theirs))}. "
                "--against takes another version of the same model."
            )

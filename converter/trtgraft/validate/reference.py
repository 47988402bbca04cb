"""The right outputs for each case: the user's own, or those of the reference model on the CPU."""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from trtgraft.core.arrays import Feeds
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.report import EXPECTED, OTHER_MODEL
from trtgraft.core.spool import Spooled
from trtgraft.graph.io.load import Model, load_model
from trtgraft.graph.ort import is_unknown_operator
from trtgraft.graph.protos import all_nodes
from trtgraft.validate.cases import Case
from trtgraft.validate.oracle import ORT, Oracle, OracleError
from trtgraft.validate.reference_graph import repaired
from trtgraft.validate.rounding import RoundingProbe


@dataclass(frozen=True)
class Answer:
    """The outputs that one case should give."""

    source: str  # for the report
    load: Callable[[], Feeds]


class Reference:
    """Runs `model` as the reference for `subject`, and keeps its outputs in the work folder.

    If nothing can load the model, `problem` says why, and only the user's outputs are answers.
    """

    def __init__(self, model: Model, subject: Model) -> None:
        self.folder = model.folder
        self.graph = model.proto
        self.problem: OracleError | None = None
        self._outputs = [spec.name for spec in subject.outputs]
        self._digests: dict[Case, bytes] = {}
        self._kept: dict[object, Spooled] = {}
        self._is_other = model.file_digest != subject.file_digest
        self._has_unknown = any(map(is_unknown_operator, all_nodes(subject.proto.graph)))
        try:
            self.graph = repaired(model.proto, model.folder)
            self._loaded = Oracle(self.graph, model.folder)
        except OracleError as problem:
            self.problem = problem

    @property
    def oracle(self) -> Oracle:
        if self.problem:
            raise self.problem
        return self._loaded

    @property
    def name(self) -> str:
        if self.problem:
            return EXPECTED
        if self._is_other:
            return OTHER_MODEL
        is_defined_by_user = self._has_unknown and self.oracle.name == ORT
        return f"{ORT} with the functions of --plugins" if is_defined_by_user else self.oracle.name

    @cached_property
    def probe(self) -> RoundingProbe:
        return RoundingProbe(self.graph, self.folder, self.oracle)

    def run(self, case: Case) -> Feeds:
        """Return the model's own outputs, or raise OracleError."""
        return self.kept_run(case)()

    def kept_run(self, case: Case) -> Spooled:
        """Return the same outputs without loading them."""
        return self.once(lambda: self.oracle.run(case.feeds), case, "own")

    def once(self, compute: Callable[[], Mapping[str, Any]], case: Case, *key: object) -> Spooled:
        """Return what `compute` gives for this key. Cases of the same inputs share the result,
        since another plan makes new cases, but mostly of the same inputs."""
        if case not in self._digests:
            self._digests[case] = self._digest(case.feeds)
        if (entry := (self._digests[case], key)) not in self._kept:
            self._kept[entry] = Spooled(compute(), self.folder)
        return self._kept[entry]

    def _digest(self, feeds: Feeds) -> bytes:
        digest = hashlib.sha256()
        for array in (np.asarray(feeds[info.name]) for info in self.graph.graph.input):
            digest.update(repr((array.dtype, array.shape)).encode())
            digest.update(
                repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
            )
        return digest.digest()

    def answer(self, case: Case) -> Answer:
        """Settle what the case is compared with, or raise OracleError if nothing gives outputs.

        `--expected` always counts. A test data set's outputs count if ONNX Runtime has none.
        """
        counts = case.expected_is_explicit or self.name not in (ORT, OTHER_MODEL)
        given = frozenset((case.expected or ()) if counts else ())
        needs_model = not given or not (given.issuperset(self._outputs) or self.problem)

        def load() -> Feeds:
            outputs = self.run(case) if needs_model else {}
            outputs |= (case.expected or {}) if given else {}
            return {name: outputs[name] for name in self._outputs if name in outputs}

        if needs_model:
            self.kept_run(case)
        return Answer(EXPECTED if given else self.name, load)


def load_reference(path: Path, subject: Model) -> Model:
    """Load the model that --reference names. It may take fewer inputs, and give more outputs."""
    model = load_model(path, Path(tempfile.mkdtemp(prefix="reference-", dir=subject.folder)))
    inputs, outputs = [s.name for s in subject.inputs], [s.name for s in model.outputs]
    for name in (spec.name for spec in model.inputs if spec.name not in inputs):
        cause = f"The reference {path} takes the input {name!r}, and the model does not."
        raise InputError(cause, f"Give them the same names. {suggest(name, inputs)}")
    for name in (spec.name for spec in subject.outputs if spec.name not in outputs):
        cause = f"The model has the output {name!r}, and the reference {path} does not."
        raise InputError(cause, f"Give them the same names. {suggest(name, outputs)}")
    return model

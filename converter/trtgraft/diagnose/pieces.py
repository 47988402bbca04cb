"""Any set of a model's nodes as a model of its own, fed with the sizes that it really sees."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from trtgraft.core.arrays import Feeds
from trtgraft.core.shapes import Profile, Shape, ShapeRange
from trtgraft.graph.analysis.facts import Fact
from trtgraft.graph.analysis.infer import Facts, infer
from trtgraft.graph.io.tidy import Names, tensor_names
from trtgraft.graph.parts.stages import Piece
from trtgraft.graph.parts.wiring import Wiring
from trtgraft.validate.oracle import Oracle, OracleError

_LONGEST_SHAPE = 8  # TensorRT's highest rank


class Pieces:
    """Cuts pieces out of one model. `runs` are inputs that span the profile, the opt ones first."""

    def __init__(
        self, model: onnx.ModelProto, folder: Path, profile: Profile, runs: Sequence[Feeds]
    ) -> None:
        self.wiring = Wiring(model)
        self._folder, self._profile, self._runs = folder, profile, runs
        self._inputs = {info.name: info for info in model.graph.input}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._read = {name for reads in self.wiring.reads for name in reads}
        self._examples = self._observe() or [
            infer(model, {name: Fact.of_array(array) for name, array in feeds.items()})
            for feeds in runs
        ]

    def _observe(self) -> list[Facts]:
        """Record, for each run that works, all shapes and the values that may be shapes."""
        facts = self.wiring.facts
        typed = [name for name in self.wiring.producer if facts[name].dtype is not None]
        short = [n for n in typed if facts[n].dtype in (np.int32, np.int64)]
        short = [name for name in short if len(facts[name].shape or ()) <= 1]
        model = self.wiring.showing(short)
        names = Names(tensor_names(model.graph))
        probes = {name: names.fresh(f"{name} shape") for name in typed}
        for name, probe in probes.items():
            model.graph.node.append(onnx.helper.make_node("Shape", [name], [probe]))
            model.graph.output.add(name=probe, type=Fact(np.dtype(np.int64)).type_proto())
        examples = []
        with suppress(OracleError):
            oracle = Oracle(model, self._folder)
            for feeds in self._runs:
                with suppress(OracleError):
                    seen = oracle.run(feeds)
                    shapes = {name: tuple(seen[probe].tolist()) for name, probe in probes.items()}
                    examples.append(
                        {n: Fact(facts[n].dtype, shapes[n], seen.get(n)) for n in typed}
                    )
        return examples

    def of(self, kept: Collection[int]) -> Piece | None:
        """Return these nodes as a model, or None if an input's type or size is unknown."""
        wiring, whole = self.wiring, self.wiring.model
        graph = onnx.GraphProto(name="shrunk", node=[wiring.nodes[index] for index in sorted(kept)])
        made = dict.fromkeys(name for node in graph.node for name in node.output if name)
        read = dict.fromkeys(name for index in sorted(kept) for name in wiring.reads[index])
        profile: Profile = {}
        for name in (name for name in read if name not in made):
            if not self._supply(name, graph, profile):
                return None
        for name in made:
            if name in wiring.outputs or (name not in read and name in self._read):
                fact = self._examples[0].get(name, wiring.facts[name]).rank_only()
                graph.output.add(name=name, type=None if fact.dtype is None else fact.type_proto())
        model = onnx.ModelProto(
            ir_version=whole.ir_version, opset_import=whole.opset_import, graph=graph
        )
        model.functions.extend(whole.functions)
        return Piece(model, profile) if graph.output else None

    def _supply(self, name: str, graph: onnx.GraphProto, profile: Profile) -> bool:
        if name in self._constants:
            graph.initializer.append(self._constants[name])
            return True
        if name in self._inputs:
            graph.input.append(self._inputs[name])
            profile |= {name: self._profile[name]} if name in self._profile else {}
            return True
        if (value := self.wiring.facts[name].value) is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(value, name))
            return True
        facts = [example.get(name, Fact()) for example in self._examples]
        shapes = [shape for fact in facts if (shape := fact.static_shape) is not None]
        if not facts[0].is_plain or len(shapes) < len(facts) or len({*map(len, shapes)}) > 1:
            return False
        span = _span(shapes)
        sizes = tuple(
            low if low == high else None for low, high in zip(span.min, span.max, strict=True)
        )
        graph.input.add(name=name, type=Fact(facts[0].dtype, sizes).type_proto())
        values = [f.value for f in facts if f.value is not None and f.value.dtype.kind == "i"]
        if None in sizes:
            profile[name] = span
        elif len(values) == len(facts) and len(sizes) <= 1 and 0 < values[0].size <= _LONGEST_SHAPE:
            profile[name] = _span([tuple(v.ravel().tolist()) for v in values], of_values=True)
        return True

    def inputs_of(self, names: Iterable[str]) -> Feeds | None:
        """Return these tensors' values in the first run, or None if the model does not run."""
        feeds, names = self._runs[0], list(names)
        computed = [name for name in names if name not in self._inputs]
        try:
            if computed:
                feeds = feeds | Oracle(self.wiring.showing(computed), self._folder).run(feeds)
        except OracleError:
            return None
        return {name: feeds[name] for name in names}


def _span(shapes: Sequence[Shape], of_values: bool = False) -> ShapeRange:
    axes = list(zip(*shapes, strict=True))
    return ShapeRange(tuple(map(min, axes)), shapes[0], tuple(map(max, axes)), of_values)

"""Have TensorRT write into a decoder's buffers in place, and not into a copy of them.

    Cast(ScatterND(Cast(past), indices, new))  ->  TensorScatter(past, new, first index)

The layer needs the engine's own input and output, so those take the type that it computes in.
"""

from dataclasses import replace

from trtgraft.core.interface import InterfaceChange
from trtgraft.core.report import Decision
from trtgraft.graph.builder import Builder, Value
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.replace import replace_nodes
from trtgraft.graph.surgery import Surgery, Tensor, past, producer
from trtgraft.rewrites.program import Program, Settings


def update_caches_in_place(program: Program, settings: Settings) -> Program | None:
    """Writes the buffers of --kv-cache with TensorRT's layer that copies nothing."""
    if not (settings.recipe.kv_cache and program.target.updates_in_place) or program.cpu_nodes:
        return None

    def change(surgery: Surgery) -> Program | None:
        graph, decisions, changes = surgery.graph, list[Decision](), list[InterfaceChange]()
        ends = ((past(y, "Cast"), index) for index, y in enumerate(graph.outputs))
        outputs = {node.name: index for y, index in ends if (node := producer(y, "ScatterND"))}
        inputs, results = {tensor.name for tensor in graph.inputs}, {}

        def in_place(b: Builder) -> Value | None:
            buffer, new = b.value(past(b.node.inputs[0], "Cast")), b.input(2)
            is_cache = buffer.tensor.name in inputs and b.node.name in outputs
            if not is_cache or (buffer.fact.shape or ())[2:-1] != (settings.recipe.kv_cache,):
                return None
            if buffer.dtype != new.dtype:
                names = (buffer.tensor.name, graph.outputs[outputs[b.node.name]].name)
                changes.extend(InterfaceChange(n, "retyped", new.dtype.name) for n in names)
                for name in names:
                    surgery.retype(name, new.dtype)
            first = b.reshape(b.Slice(b.input(1), [0, 0, 2], [1, 1, 3], [1, 2, 3]), [-1])
            results[outputs[b.node.name]] = b.node.outputs[0]
            node = program.origins.get(b.node.name, b.node.name)
            decisions.append(Decision(node, "ScatterND", "kv-cache", "rewritten", "in place"))
            return b.TensorScatter(buffer, new, first)

        if not replace_nodes(surgery, in_place, ops={"ScatterND"}):
            return None
        for index, result in results.items():
            _return_directly(surgery, index, result)
        return replace(
            program,
            model=surgery.export(),
            decisions=(*program.decisions, *decisions),
            interface_changes=(*program.interface_changes, *changes),
        )

    return edit(program.model, program.source.folder, change)


def _return_directly(surgery: Surgery, index: int, result: Tensor) -> None:
    """Make `result` the output of this number, under that output's name."""
    if (output := surgery.graph.outputs[index]) is not result:
        result.name, output.name = output.name, surgery.names.fresh(output.name)
        surgery.graph.outputs[index] = result

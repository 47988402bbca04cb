"""The repairs that a recipe names: equivalent forms of the nodes that TensorRT failed on.

    flattened    MatMul(x, w)  ->  Reshape(MatMul(Reshape(x, [rows, k]), w))
    transposed   MatMul(x, w)  ->  Transpose(MatMul(Transpose(w), Transpose(x)))
    padded       MatMul(x, w)  ->  Slice(MatMul(x, w with more columns of zeros))
    cut after    y = f(x)      ->  y = fence(f(x))
    cut before   y = f(x)      ->  y = f(fence(x))

Another shape gets another kernel. A fence changes no value, but TensorRT fuses nothing across it.
"""

from collections.abc import Callable

from trtgraft.core.errors import InputError
from trtgraft.graph.builder import Builder, Replacement, Value
from trtgraft.graph.formulas.axes import sizes_of
from trtgraft.graph.formulas.fence import fence
from trtgraft.graph.formulas.products import with_more_columns
from trtgraft.graph.opsets.retry import edit
from trtgraft.graph.protos import all_nodes
from trtgraft.graph.surgery import Surgery, has_subgraphs, op_of
from trtgraft.rewrites.context import Outcome
from trtgraft.rewrites.precision.compensate import compensated
from trtgraft.rewrites.program import Program, Settings
from trtgraft.rewrites.respell import respelled

COMPENSATED = "compensated"


def apply_repairs(program: Program, settings: Settings) -> Program | None:
    """Gives the nodes that a repair search named another form that computes the same."""
    present = {node.name for node in all_nodes(program.model.graph)}
    repairs = settings.recipe.repairs
    if any(r.form not in FORMS or not present.issuperset(r.nodes) for r in repairs):
        raise InputError(
            "The manifest's repairs are for another graph. The model's nodes, the options, or the "
            "release of trtgraft differ.",
            "Convert without --replay to search again.",
        )
    form_of = {node: repair.form for repair in repairs for node in repair.nodes}

    def respell(b: Builder) -> Outcome:
        if b.node.name not in form_of:
            return None, ""
        form, description = FORMS[form_of[b.node.name]]
        return form(b), f"repaired: {description}"

    def change(surgery: Surgery) -> Program | None:
        return respelled(program, surgery, "repair", None, respell)

    return edit(program.model, program.source.folder, change) if repairs else None


def _on_rows(product: Callable[[Builder, Value, Value], Value]) -> Callable[[Builder], Replacement]:
    """Make a form of a product with a matrix from its formula for a left operand of two axes."""

    def form(b: Builder) -> Value | None:
        if op_of(b.node) != "MatMul":
            return None
        x, matrix = b.input(0), b.input(1)
        if len(x.fact.shape or ()) < 2 or len(matrix.fact.shape or ()) != 2:
            return None
        (*batch, inner), (_, columns) = sizes_of(b, x), sizes_of(b, matrix)
        return b.reshape(product(b, b.reshape(x, [-1, inner]), matrix), [*batch, columns])

    return form


def _transposed(b: Builder, x: Value, matrix: Value) -> Value:
    return b.Transpose(b.MatMul(b.Transpose(matrix), b.Transpose(x)))


def _cut(before: bool) -> Callable[[Builder], Replacement]:
    def form(b: Builder) -> Replacement:
        if has_subgraphs(b.node):
            return None
        operands = [x and fence(b, x) if before else x for x in b.inputs()]
        results = b.emit_like(b.surgery.proto_of(b.node), operands, len(b.node.outputs))
        return results if before else [fence(b, y) for y in results]

    return form


# By name: the form, and how the report describes it. They are tried in this order.
FORMS: dict[str, tuple[Callable[[Builder], Replacement], str]] = {
    "padded": (with_more_columns, "a product with more columns"),
    "flattened": (_on_rows(lambda b, x, matrix: b.MatMul(x, matrix)), "a product of two matrices"),
    "transposed": (_on_rows(_transposed), "the transposed product"),
    "cut after": (_cut(before=False), "not fused with what reads it"),
    "cut before": (_cut(before=True), "not fused with what it reads"),
    COMPENSATED: (compensated, "its operands are split, so that TF32 loses next to nothing"),
}

"""Write a shrunk model with its inputs and the way to see it fail, ready for a bug report."""

import shlex
from pathlib import Path

from trtgraft.core.files import replacing
from trtgraft.core.interface import RNG_INPUT
from trtgraft.core.job import repro_companions
from trtgraft.core.npz import save_arrays
from trtgraft.core.report import Report
from trtgraft.core.shapes import CORNERS
from trtgraft.core.target import RTX
from trtgraft.diagnose.pieces import Pieces
from trtgraft.graph.io.save import save_model
from trtgraft.graph.parts.stages import Piece
from trtgraft.report.tables import printable


def write_repro(
    pieces: Pieces, piece: Piece, failure: str, folder: Path, path: Path, report: Report
) -> None:
    data, notes = repro_companions(path)
    report.written += map(str, save_model(piece.model, folder, path))
    feeds = pieces.inputs_of(i.name for i in piece.model.graph.input if i.name != RNG_INPUT)
    if feeds is None:
        report.warn("The model does not run on the CPU, so the shrunk one has no input data.")
    else:
        save_arrays(feeds, data)
        report.written.append(str(data))
    with replacing(notes) as draft:
        draft.write_text(_notes(piece, failure, path, report), encoding="utf-8")
    report.written.append(str(notes))


def _notes(piece: Piece, failure: str, path: Path, report: Report) -> str:
    ranges = [
        f"--trt-{corner}-shapes "
        + shlex.join(
            f"{name}:[{','.join(map(str, span.at(corner)))}]"
            for name, span in piece.profile.items()
        )
        for corner in (CORNERS if piece.profile else ())
    ]
    assert report.target
    flavour = ["POLYGRAPHY_USE_TENSORRT_RTX=1"] * (report.target.flavour == RTX)
    tool = [
        "polygraphy convert",
        shlex.quote(f"./{path.name}"),
        "-o shrunk.engine --strongly-typed",
    ]
    lines = [
        f"{path.name} does not build with {report.target}, on {report.gpu or 'no GPU'}.",
        "",
        "To see it:",
        f"  {' '.join([*flavour, *tool, *['--tf32'] * (report.precision != 'fp32'), *ranges])}",
        "",
        "The error:",
        f"  {failure}",
        "",
        "The nodes:",
        *(
            f"  {', '.join(node.output)} = {node.op_type}({', '.join(node.input)})"
            for node in piece.model.graph.node
        ),
    ]
    return "\n".join(map(printable, lines)) + "\n"

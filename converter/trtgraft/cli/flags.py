"""The flags that commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_SHAPE_FLAGS = {
    "shapes": ("--shapes", "--input-shapes"),
    **{
        corner: (f"--{corner}-shapes", f"--{corner}Shapes", f"--trt-{corner}-shapes")
        for corner in ("min", "opt", "max")
    },
}


def join_listed_shapes(arguments: list[str]) -> list[str]:
    """Polygraphy writes `--trt-min-shapes x:[1,3] y:[1,4]`. Make the values one argument."""
    flags = {flag for spellings in _SHAPE_FLAGS.values() for flag in spellings}
    joined: list[str] = []
    for argument in arguments:
        follows_shapes = len(joined) > 1 and joined[-2] in flags
        if follows_shapes and re.fullmatch(r"[^-].*:(\[.*\]|[0-9xX]+)", argument):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined


def _shapes(kind: str, help: str) -> Any:
    return Option(*_SHAPE_FLAGS[kind], metavar="NAME:SHAPE,...", help=help)


Many = list[str] | None

Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.")]
Engine = Annotated[Path, Argument(metavar="ENGINE", help="A TensorRT plan file.")]
Dims = Annotated[
    Many,
    Option(
        "--dim", metavar="NAME=MIN:OPT:MAX", help="The range, or one size, of a named dimension."
    ),
]
Shapes = Annotated[Many, _shapes("shapes", "Fixed input shapes: x:1x3x8 or x:[1,3,8].")]
MinShapes = Annotated[Many, _shapes("min", "The smallest input shapes.")]
OptShapes = Annotated[Many, _shapes("opt", "The input shapes to tune for.")]
MaxShapes = Annotated[Many, _shapes("max", "The largest input shapes.")]
Inputs = Annotated[
    Many,
    Option(
        "--inputs",
        metavar="PATH",
        help="Data: .npz, .npy, Polygraphy JSON, a test_data_set_N, or a folder of them.",
    ),
]
Bound = Annotated[
    Many, Option(metavar="[TENSOR=]N", help="The most that a size computed from data may be.")
]
Fallback = Annotated[
    str | None, Option(metavar="onnxruntime", help="Run on the CPU what TensorRT cannot.")
]
Precision = Annotated[
    str | None,
    Option(
        metavar="tf32|fp32|fp16|bf16|auto",
        help="tf32 is TensorRT's default; fp32 is strict; auto finds the fastest that passes.",
    ),
]
KeepFp32 = Annotated[
    Many,
    Option("--keep-fp32", metavar="PATTERN", help="Nodes, operators or tensors to leave in FP32."),
]
HalfIo = Annotated[bool, Option("--half-io", help="Give the inputs and outputs the half type too.")]
Replay = Annotated[
    Path | None,
    Option(metavar="X.engine.json", help="Use this manifest's choice of precision; no search."),
]
Lower = Annotated[
    Many,
    Option(metavar="[OP=]auto|native|plugin", help="How operators are lowered. Default: auto."),
]
Plugins = Annotated[
    Many, Option(metavar="MODULE|LIBRARY", help="Load plugins or rewrites of your own.")
]
Random = Annotated[
    str | None,
    Option(
        metavar="seeded|stock", help="stock keeps TensorRT's fill layer, which repeats its noise."
    ),
]
Require = Annotated[
    str | None, Option(metavar="graph|build|engine", help="The least evidence that is a pass.")
]
Atol = Annotated[float | None, Option(help="The absolute error allowed.")]
Rtol = Annotated[float | None, Option(help="The error allowed, as a share of max |reference|.")]
Validate = Annotated[bool, Option("--validate/--no-validate", help="Compare with ONNX Runtime.")]
KeepFailed = Annotated[bool, Option("--keep-failed", help="Write the result even if it fails.")]
Report = Annotated[Path | None, Option(metavar="FILE.json", help="Write the report as JSON.")]
Junit = Annotated[Path | None, Option(metavar="FILE.xml", help="Write the report as JUnit XML.")]
Html = Annotated[Path | None, Option(metavar="FILE.html", help="Write the report as one web page.")]
Markdown = Annotated[Path | None, Option(metavar="FILE.md", help="Write the report as Markdown.")]
Limit = Annotated[
    Many,
    Option(
        "--limit",
        metavar="[OUTPUT:]LIMIT=N",
        help="atol, rtol, cosine, snr, top_k or top_k_agreement, for one output or for all.",
    ),
]
Disable = Annotated[Many, Option(metavar="PASS", help="Leave out a rewrite pass.")]
Cache = Annotated[
    Path | None, Option(metavar="FOLDER", help="Keep engines and compiled kernels here.")
]
Latency = Annotated[
    bool | None,
    Option(
        "--latency/--no-latency", help="Time the engine. Default: for check, --html, fp16, bf16."
    ),
]
SaveOnnx = Annotated[Path | None, Option(metavar="FILE.onnx", help="Write the rewritten model.")]
TensorRT = Annotated[
    str | None, Option(metavar="auto|rtx|tensorrt", help="Which installed TensorRT to use.")
]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Give up after this long. Default: 3600; 0: never."),
]

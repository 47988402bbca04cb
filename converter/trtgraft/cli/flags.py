"""The flags that commands share."""

import re
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from trtgraft.core.build_options import TRTEXEC_FLAGS, TRTEXEC_SWITCHES

Command = Callable[..., None]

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


def respell_builder_flags(arguments: list[str]) -> list[str]:
    """Turn trtexec's `--maxAuxStreams=2`, or the same in two words, into `--builder`."""
    words, respelled = iter(arguments), []
    for word in words:
        name, has_value, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and name in TRTEXEC_FLAGS:
            word = f"--builder={name}={value if has_value else next(words, '')}"
        elif word.startswith("--") and name in TRTEXEC_SWITCHES:
            word = f"--builder={word[2:]}"
        respelled.append(word)
    return respelled


def _many(*names: str, metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, Option(*names, metavar=metavar, help=help)]


def _one(kind: type, metavar: str | None, help: str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=help)]


def _switch(names: str, help: str) -> Any:
    return Annotated[bool | None, Option(names, help=help, show_default=False)]


def _shapes(kind: str, help: str) -> Any:
    return _many(*_SHAPE_FLAGS[kind], metavar="NAME:SHAPE,...", help=help)


Model = Annotated[Path, Argument(metavar="MODEL", help="An ONNX file.")]
Engine = Annotated[Path, Argument(metavar="ENGINE", help="A TensorRT plan file.")]

# Each flag by the name of its Python keyword, in the order that --help shows.
_FLAGS = {
    "dims": _many(
        "--dim", metavar="NAME=MIN:OPT:MAX", help="The range, or one size, of a named dimension."
    ),
    "shapes": _shapes("shapes", "Fixed input shapes: x:1x3x8 or x:[1,3,8]."),
    "min_shapes": _shapes("min", "The smallest input shapes."),
    "opt_shapes": _shapes("opt", "The input shapes to tune for."),
    "max_shapes": _shapes("max", "The largest input shapes."),
    "profiles": _many(
        "--profile",
        metavar="NAME=MIN:OPT:MAX,...",
        help="One optimisation profile, by the names of dimensions. Repeat it for more.",
    ),
    "inputs": _many(
        metavar="PATH",
        help="Data: .npz, .npy, .pb, Polygraphy JSON, a test_data_set_N, or a folder of them.",
    ),
    "data_loader_script": _one(
        Path, "FILE.py", "A script whose load_data() yields dicts of arrays."
    ),
    "expected": _many(metavar="PATH", help="The right outputs for the inputs, in the same forms."),
    "fix": _many(metavar="NAME=VALUE", help="Make an input a constant: use_cache_branch=true."),
    "kv_cache": _one(
        int, "N", "Keep a decoder's cache in buffers of N positions, written in place."
    ),
    "state": _many(metavar="INPUT=OUTPUT", help="An output that a session feeds back to an input."),
    "bound": _many(metavar="[TENSOR=]N", help="The most that a size computed from data may be."),
    "fallback": _one(str, "onnxruntime", "Run on the CPU what TensorRT cannot."),
    "precision": _one(
        str,
        "tf32|fp32|fp16|bf16|int8|fp8|auto",
        "tf32 is TensorRT's default; fp32 is strict; int8 and fp8 are calibrated on the inputs; "
        "auto uses as much FP16 as the limits allow.",
    ),
    "keep_fp32": _many(metavar="PATTERN", help="Nodes, operators or tensors to leave in FP32."),
    "half_io": _switch("--half-io", "Give the inputs and outputs the half type too."),
    "builder": _many(
        metavar="NAME=VALUE",
        help="A builder option, such as workspace=2G. trtexec's flags for them work too.",
    ),
    "replay": _one(Path, "X.engine.json", "Build by this manifest's recipe, with no search."),
    "lower": _many(
        metavar="[OP=]auto|native|plugin", help="How operators are lowered. Default: auto."
    ),
    "random": _one(
        str, "seeded|stock", "stock keeps TensorRT's fill layer, which repeats its noise."
    ),
    "disable": _many(metavar="PASS", help="Leave out a rewrite pass."),
    "require": _one(str, "graph|build|engine", "The least evidence that is a pass."),
    "reference": _one(Path, "MODEL.onnx", "Compare with this model, not with the one converted."),
    "atol": _one(float, None, "The absolute error allowed."),
    "rtol": _one(float, None, "The error allowed, as a share of max |reference|."),
    "outputs": _many(
        "--limit",
        metavar="[OUTPUT:]LIMIT=N",
        help="atol, rtol, cosine, snr, top_k or top_k_agreement, for one output or for all.",
    ),
    "validate": _switch("--validate/--no-validate", "Compare with ONNX Runtime. Default: yes."),
    "keep_failed": _switch("--keep-failed", "Write the result even if it fails."),
    "plugins": _many(metavar="MODULE|LIBRARY", help="Load plugins or rewrites of your own."),
    "report": _one(Path, "FILE.json", "Write the report as JSON."),
    "junit": _one(Path, "FILE.xml", "Write the report as JUnit XML."),
    "html": _one(Path, "FILE.html", "Write the report as one web page."),
    "markdown": _one(Path, "FILE.md", "Write the report as Markdown."),
    "latency": _switch(
        "--latency/--no-latency", "Time the engine. Default: for check, --html, narrow types."
    ),
    "cache": _one(Path, "FOLDER", "Keep engines and compiled kernels here."),
    "save_onnx": _one(Path, "FILE.onnx", "Write the graph that TensorRT is given."),
    "tensorrt": _one(str, "auto|rtx|tensorrt", "Which installed TensorRT to use."),
    "timeout": _one(float, "SECONDS", "Give up after this long. Default: 3600; 0: never."),
}

DATA = ("inputs", "data_loader_script")
SHAPES = ("dims", "shapes", "min_shapes", "opt_shapes", "max_shapes", "profiles", *DATA)
GRAPH = ("fix", "kv_cache", "state", "bound", "lower", "random", "disable")
PRECISION = ("precision", "keep_fp32", "half_io", "replay")
LIMITS = ("require", "expected", "reference", "atol", "rtol", "outputs")
PAGES = ("junit", "html", "markdown")
BASIC = ("plugins", "report", "tensorrt", "timeout")


def taking(*names: str) -> Callable[[Command], Command]:
    """Add shared flags to a command, which receives them in its `**flags`."""

    def add(command: Command) -> Command:
        own = [p for p in signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        shared = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=_FLAGS[name])
            for name in sorted(names, key=[*_FLAGS].index)
        ]
        command.__dict__["__signature__"] = Signature([*own, *shared])
        command.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
        return command

    return add

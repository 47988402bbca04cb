"""The options that the command line and the Python API share."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from trtgraft.core.build_options import DEFAULT_BUILD, BuildOptions, parse_build_options
from trtgraft.core.errors import InputError, suggest
from trtgraft.core.fixed_values import parse_fixed
from trtgraft.core.output_limits import Limits, Tolerances, is_finite_number, parse_limits
from trtgraft.core.precision import PRECISIONS
from trtgraft.core.shapes import Profile, Shape, parse_dims, parse_profiles, parse_shapes
from trtgraft.core.spool import Source, Spooled, spool

LEVELS = ("graph", "build", "engine")
DEFAULT_TIMEOUT = 3600.0
REPORT_OPTIONS = ("report", "junit", "html", "markdown")
PATH_OPTIONS = (*REPORT_OPTIONS, "save_onnx", "cache", "replay", "reference", "data_loader_script")
DATA_OPTIONS = ("inputs", "expected")

StrPath = str | os.PathLike[str]
_ShapesArgument = str | Sequence[str] | Mapping[str, Any] | None
_DataArgument = StrPath | Mapping[str, Any] | Iterable[StrPath | Mapping[str, Any]] | None

_CHOICES = {
    "fallback": ("onnxruntime",),
    "precision": PRECISIONS,
    "random": ("seeded", "stock"),
    "require": LEVELS,
    "tensorrt": ("auto", "rtx", "tensorrt"),
}
_LOWERINGS = ("auto", "native", "plugin")
_LOWERED_OPS = (
    *("LeakyRelu", "CumSum", "CumProd", "ConstantOfShape", "Range", "Bernoulli", "Multinomial"),
    *("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Dropout"),
)


class Keywords(TypedDict, total=False):
    """The options as a caller writes them; docs/reference.md explains each."""

    inputs: _DataArgument
    data_loader_script: StrPath | None
    expected: _DataArgument
    dims: _ShapesArgument
    shapes: _ShapesArgument
    min_shapes: _ShapesArgument
    opt_shapes: _ShapesArgument
    max_shapes: _ShapesArgument
    profiles: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None
    fix: str | Sequence[str] | Mapping[str, Any] | None
    kv_cache: int | None
    state: str | Sequence[str] | Mapping[str, str] | None
    bound: str | Sequence[str] | Mapping[str, int] | None
    fallback: str | None
    precision: str | None
    keep_fp32: str | Sequence[str] | None
    half_io: bool
    builder: str | Sequence[str] | Mapping[str, Any] | None
    replay: StrPath | None
    lower: str | Sequence[str] | Mapping[str, str] | None
    plugins: StrPath | Sequence[StrPath] | None
    random: str | None
    require: str | None
    reference: StrPath | None
    atol: float | None
    rtol: float | None
    outputs: str | Sequence[str] | Mapping[str, Mapping[str, float]] | None
    disable: str | Sequence[str] | None
    validate: bool
    keep_failed: bool
    report: StrPath | None
    junit: StrPath | None
    html: StrPath | None
    markdown: StrPath | None
    save_onnx: StrPath | None
    cache: StrPath | None
    latency: bool | None
    tensorrt: str | None
    timeout: float | None


@dataclass(frozen=True)
class Options:
    """The options, parsed and checked."""

    inputs: tuple[Source, ...] = ()
    data_loader_script: str | None = None
    expected: tuple[Source, ...] = ()
    dims: dict[str, Shape] = field(default_factory=dict)
    shapes: dict[str, Shape] = field(default_factory=dict)
    min_shapes: dict[str, Shape] = field(default_factory=dict)
    opt_shapes: dict[str, Shape] = field(default_factory=dict)
    max_shapes: dict[str, Shape] = field(default_factory=dict)
    profiles: tuple[dict[str, Shape], ...] = ()  # each by the names of dimensions
    fix: dict[str, Any] = field(default_factory=dict)  # the inputs that become constants
    kv_cache: int | None = None  # how many positions a decoder's buffers hold
    state: dict[str, str] = field(default_factory=dict)  # by input: the output that feeds it
    bound: dict[str, int] = field(default_factory=dict)  # by tensor; "*" for the rest
    fallback: str | None = None
    precision: str | None = None  # tf32 for a new engine; the manifest's for an existing one
    keep_fp32: tuple[str, ...] = ()  # patterns
    half_io: bool = False
    builder: BuildOptions = DEFAULT_BUILD
    replay: str | None = None  # a manifest, whose recipe is used again
    lower: dict[str, str] = field(default_factory=dict)  # by operator; "*" for the rest
    plugins: tuple[str, ...] = ()
    random: str = "seeded"
    require: str | None = None
    reference: str | None = None  # another model, which results are compared with
    atol: float | None = None
    rtol: float | None = None
    outputs: dict[str, Limits] = field(default_factory=dict)  # by output; "*" for the rest
    disable: tuple[str, ...] = ()  # rewrite passes
    validate: bool = True
    keep_failed: bool = False
    report: str | None = None
    junit: str | None = None
    html: str | None = None
    markdown: str | None = None
    save_onnx: str | None = None
    cache: str | None = None
    latency: bool | None = None  # left out: for a suite, an HTML page or half precision
    tensorrt: str = "auto"
    timeout: float = DEFAULT_TIMEOUT
    typed: tuple[str, ...] = ()  # The command line that gave these options, if one did.
    holds_out: bool = False  # The command searches, so some cases are kept from it.
    recorded_profiles: tuple[Profile, ...] = ()  # An engine's own, where it has several.

    @property
    def report_files(self) -> dict[str, Path]:
        """By format."""
        return {name: Path(path) for name in REPORT_OPTIONS if (path := getattr(self, name))}

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(Limits(self.atol, self.rtol), self.outputs)

    @property
    def wants_latency(self) -> bool:
        return bool(self.html) if self.latency is None else self.latency

    @property
    def cache_folder(self) -> Path | None:
        return Path(self.cache) if self.cache else None

    @property
    def has_samples(self) -> bool:
        return bool(self.inputs or self.data_loader_script)

    @property
    def data_paths(self) -> list[Path]:
        """The files and folders that samples and expected outputs come from."""
        paths = [
            Path(source) for source in (*self.inputs, *self.expected) if isinstance(source, str)
        ]
        return paths + [script_and_function(s)[0] for s in [self.data_loader_script] if s]

    @property
    def names_shapes(self) -> bool:
        return any((self.dims, self.shapes, self.min_shapes, self.opt_shapes, self.max_shapes))

    @classmethod
    def parse(cls, keywords: Mapping[str, Any]) -> "Options":
        known = Keywords.__annotations__
        for name in keywords.keys() - known.keys():
            raise InputError(f"There is no option {name!r}.", suggest(name, known))
        given = {name: value for name, value in keywords.items() if value is not None}
        options = cls(**{name: _parse(name, value) for name, value in given.items()})
        if options.require and not options.validate:
            raise InputError(
                "--require asks for evidence and --no-validate gathers none.", "Drop one."
            )
        if options.replay and (options.keep_fp32 or options.half_io):
            raise InputError(
                "--replay repeats a whole choice, which --keep-fp32 and --half-io would change.",
                "Drop one.",
            )
        if options.precision == "auto" and not (options.validate or options.replay):
            raise InputError(
                "--precision auto searches by validating, and --no-validate forbids that.",
                "Drop one, or add --replay.",
            )
        return options


def _parse(name: str, value: Any) -> Any:
    flag = "--" + name.replace("_", "-")
    if name in _CHOICES:
        return _choice(flag, value, _CHOICES[name])
    if name == "dims":
        return parse_dims(value)
    if name == "profiles":
        return parse_profiles(value)
    if name.endswith("shapes"):
        return parse_shapes(value, flag)
    if name == "builder":
        return parse_build_options(value)
    if name == "fix":
        return parse_fixed(value)
    if name == "kv_cache":
        return _capacity(value)
    if name == "state":
        return _pairs(value)
    if name == "bound":
        return _bounds(value)
    if name == "lower":
        return _lowerings(value)
    if name == "outputs":
        return parse_limits(value)
    if name == "disable":
        return tuple(sorted(set(_entries(value))))
    if name == "keep_fp32":
        if not all(isinstance(pattern, str) and pattern for pattern in _listed(value)):
            raise InputError(f"{flag} takes patterns, such as '/decoder/*', not {value!r}.")
        return tuple(_listed(value))
    if name == "plugins":
        return tuple(path_of(source, flag) for source in _listed(value))
    if name in DATA_OPTIONS:
        return _data(value, flag)
    if name in PATH_OPTIONS:
        return path_of(value, flag)
    if name in ("atol", "rtol", "timeout"):
        if not is_finite_number(value) or value < 0:
            raise InputError(f"{flag} must be a finite number, 0 or more, not {value!r}.")
        return float(value)
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return value


def path_of(value: Any, role: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{role} must be a path, not a {type(value).__name__}.")
    if "\0" in os.fsdecode(value):
        raise InputError(f"{role} holds a NUL character, which no path can.")
    return os.fspath(value)


def _data(given: Any, flag: str) -> tuple[Source, ...]:
    """Copy out plain arrays, since the caller's own classes may not reach the child process."""
    is_one = isinstance(given, str | bytes | Mapping) or hasattr(given, "shape")
    try:
        items = iter([given] if is_one else given)
    except TypeError:
        items = iter([given])
    sources = tuple(spool(items))
    for source in (s for s in sources if not isinstance(s, str | os.PathLike | dict | Spooled)):
        raise InputError(
            f"{flag} must be a path or a dict of arrays by name, not a {type(source).__name__}.",
            "An iterable of those will do too.",
        )
    if not sources and not isinstance(given, list | tuple):
        raise InputError(f"The iterable given for {flag} is empty.", "Was it used up before?")
    return tuple(path_of(s, flag) if isinstance(s, str | os.PathLike) else s for s in sources)


def script_and_function(given: str) -> tuple[Path, str]:
    """Split `loader.py:function`. The function is `load_data` unless it is named."""
    script, _, function = given.rpartition(":")
    is_named = script.lower().endswith(".py") and function.isidentifier()
    return (Path(script), function) if is_named else (Path(given), "load_data")


def _choice(flag: str, value: Any, choices: tuple[str, ...]) -> str:
    if str(value).lower() not in choices:
        raise InputError(f"{flag} cannot be {value!r}.", f"Choose from: {', '.join(choices)}.")
    return str(value).lower()


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _entries(value: Any) -> list[str]:
    return [entry.strip() for item in _listed(value) for entry in str(item).split(",")]


def _pairs(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        given = {name: output for name, _, output in (e.partition("=") for e in _entries(given))}
    for name, output in given.items():
        if not (name and output and isinstance(name, str) and isinstance(output, str)):
            raise InputError(f"--state cannot read {name!r}.", "Write it as INPUT=OUTPUT.")
    return dict(given)


def _capacity(given: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,8}", str(given)) or int(given) < 2:
        raise InputError(f"--kv-cache takes a number of positions, 2 or more, not {given!r}.")
    return int(given)


def _bounds(given: Any) -> dict[str, int]:
    if not isinstance(given, Mapping):
        # A name may hold commas, so one ends an entry only after its number.
        entries = (
            e for item in _listed(given) for e in re.findall(r".*?=\d+(?:,|$)|.+", str(item))
        )
        given = {name or "*": n for name, _, n in (e.rstrip(",").rpartition("=") for e in entries)}
    for name, size in given.items():
        if not re.fullmatch(r"[0-9]{1,10}", str(size)) or not 0 < int(size) < 2**31:
            raise InputError(
                f"--bound for {name!r} must be a whole number from 1 to 2^31 - 1, not {size!r}.",
                "Write it as TENSOR=N.",
            )
    return {str(name): int(size) for name, size in given.items()}


def _lowerings(given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping):
        given = {op or "*": how for op, _, how in (e.rpartition("=") for e in _entries(given))}
    for op in given.keys() - {"*", *_LOWERED_OPS}:
        raise InputError(f"--lower has no choice for {op!r}.", suggest(op, _LOWERED_OPS))
    return {op: _choice("--lower", how, _LOWERINGS) for op, how in given.items()}

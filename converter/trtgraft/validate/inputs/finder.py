"""Work out which sets of arrays the user's files and folders hold, and which files hold none."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from trtgraft.core.arrays import check_shape
from trtgraft.core.errors import InputError
from trtgraft.core.interface import RNG_INPUT, TensorSpec
from trtgraft.core.spool import Source, Spooled
from trtgraft.validate.inputs import formats

_ONE_ARRAY = (".npy", ".pb")
_ANSWERS = re.compile(r"(label|target|output|expected)s?([\W_\d].*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    """One set of arrays, not yet loaded. `outputs` are the output_N.pb files beside it."""

    label: str
    names: Collection[str]
    load: Callable[[], dict[str, Any]]
    outputs: tuple[Path, ...] = ()


class Finder:
    """Finds sets of a model's inputs or, if `kind` is "output", of its outputs.

    `others` are the names of the other kind. `left_out` collects unused files, by reason.
    """

    def __init__(
        self, specs: Sequence[TensorSpec], kind: str, others: Collection[str], scratch: Path | None
    ) -> None:
        self._specs, self._kind, self._scratch = specs, kind, scratch
        self._names = [spec.name for spec in specs]
        self._others = [name for name in others if name not in self._names]
        self.left_out: dict[str, list[Path]] = {}

    def find(self, sources: Sequence[Source]) -> Iterator[Found]:
        for in_parts, group in groupby(enumerate(sources, 1), lambda s: self._is_part(s[1])):
            if in_parts:
                yield from self._parts([_existing(str(source)) for _, source in group])
                continue
            for number, source in group:
                if isinstance(source, str):
                    yield from self._path(_existing(source))
                else:
                    yield _given(f"sample {number}", source)

    def _is_part(self, source: Source) -> bool:
        """Tell whether this is a file with one array, where a set needs several."""
        several = len(self._names) > 1
        return several and isinstance(source, str) and Path(source).suffix.lower() in _ONE_ARRAY

    def _parts(self, paths: list[Path]) -> Iterator[Found]:
        for folder, files in groupby(paths, lambda path: path.parent):
            sets, rest = self._grouped(list(files), folder.resolve().name)
            for path in rest:
                raise self._unnamed(path)
            yield from sets

    def _path(self, path: Path) -> list[Found]:
        before = {file for files in self.left_out.values() for file in files}
        found = self._folder(path, path) if path.is_dir() else self._file(path, path.name)
        if sets := list(found):
            return sets
        unused = (
            (f, why) for why, files in self.left_out.items() for f in files if f not in before
        )
        cause = next((f" ({file.name}: {why})" for file, why in unused), "")
        raise InputError(f"{path} holds no {self._kind} data{cause}.", f"Give {formats.FORMATS}.")

    def _folder(self, folder: Path, top: Path) -> Iterator[Found]:
        entries = sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=_natural)
        arrays = [p for p in entries if p.suffix.lower() in _ONE_ARRAY and not p.is_dir()]
        place = top.resolve().name if folder == top else folder.relative_to(top).as_posix()
        sets, rest = self._grouped(arrays, place)
        yield from sets
        used = set(arrays) - set(rest)
        for entry in entries:
            if entry.is_dir():
                yield from () if _loops_back(entry) else self._folder(entry, top)
            elif entry in used or entry.suffix.lower() == ".onnx":
                continue
            elif why := self._why_unrelated(entry):
                self.left_out.setdefault(why, []).append(entry)
            else:
                yield from self._file(entry, entry.relative_to(top).as_posix())

    def _grouped(self, paths: list[Path], place: str) -> tuple[list[Found], list[Path]]:
        """Return the sets that files of one array each make up, and the files left over."""
        numbered, answers = (_numbered(paths, kind) for kind in (self._kind, "output"))
        answers = [path for path in answers if path.suffix.lower() == ".pb"]
        named = any(path.stem in self._names and path.suffix.lower() == ".npy" for path in numbered)
        whole = len(numbered) == len(self._names) > 0 and not named
        if whole or (numbered and len(self._names) > 1 and numbered[0].suffix.lower() == ".pb"):
            files = by_position(numbered, self._names)
            sets = [Found(place, files, partial(formats.read_arrays, files), tuple(answers))]
            others, rest = self._grouped([p for p in paths if p not in numbered + answers], place)
            return sets + others, rest
        if answers and not self._names:
            return [Found(place, (), dict, tuple(answers))], [p for p in paths if p not in answers]
        groups: dict[str, dict[str, Path]] = {}
        for path in paths if len(self._names) > 1 else ():
            if (match := _name_in(path.stem, [*self._names, *self._others])) is not None:
                name, tag = match
                if name in self._names:
                    groups.setdefault(tag, {}).setdefault(name, path)
        # One stray file, such as mask_old.npy, is left over. Part of a set is an error later.
        groups = {tag: files for tag, files in groups.items() if not tag or len(files) > 1}
        used = {path for files in groups.values() for path in files.values()}
        sets = [
            Found(f"{place} {tag}".strip(), files, partial(formats.read_arrays, files))
            for tag, files in groups.items()
        ]
        return sets, [path for path in paths if path not in used]

    def _why_unrelated(self, path: Path) -> str | None:
        """Say why a file in a folder is no sample. A faulty sample is an error instead."""
        suffix, kind = path.suffix.lower(), self._kind
        if suffix in _ONE_ARRAY:
            return self._why_not_the_only_array(path)
        if suffix == ".npz":
            names = formats.names_in_npz(path)
            if names == ["arr_0"] and not _ANSWERS.fullmatch(path.stem):
                return None
        elif suffix != ".json":
            return "not a data format that is read; --data-loader-script can prepare any file"
        elif b"polygraphy_class" in (text := path.read_bytes()) or text.startswith(b"version "):
            names = [name for sample in formats.read_json(path) for name in sample]
        else:
            names = re.findall(r'"([^"]*)"\s*:', text.decode(errors="replace"))
            names = self._names if {*names} >= {*self._names} else []
        meant = (name for name in names if name not in self._others)
        if any(difflib.get_close_matches(name, self._names) for name in meant):
            return None
        return f"no array has the name of an {kind}"

    def _why_not_the_only_array(self, path: Path) -> str | None:
        name, tag = _name_in(path.stem, [*self._names, *self._others]) or ("", "")
        if self._kind == "input" and name not in self._names:
            if _ANSWERS.fullmatch(path.stem) or (name and (not tag or tag.isdigit())):
                return "named like an output or a label; give outputs with --expected"
        elif name in self._others or _numbered([path], "input"):
            return None if name in self._names else "named like an input"
        if len(self._specs) != 1:
            return f"not part of a set with a file for each {self._kind}"
        if name in self._names:
            return None
        array = formats.read_array(path)[1]
        try:
            check_shape(array.shape, self._specs[0])
        except InputError:
            return f"not of the shape of {self._names[0]!r}, {self._specs[0].type_text}"
        return None

    def _file(self, path: Path, label: str) -> Iterator[Found]:
        suffix = path.suffix.lower()
        if suffix == ".json":
            for number, sample in enumerate(formats.read_json(path), 1):
                wanted = {n: e for n, e in sample.items() if n in self._names}
                load = Spooled(formats.decoded(wanted, path), self._scratch)
                yield Found(f"{label} #{number}", list(sample), load)
        elif suffix == ".npz":
            members = {name: name for name in formats.names_in_npz(path) if name != RNG_INPUT}
            if list(members) == ["arr_0"] and "arr_0" not in self._names:
                members = {self._only_name(path): "arr_0"}
            wanted = {name: member for name, member in members.items() if name in self._names}
            yield Found(label, members, partial(formats.read_npz, path, wanted))
        elif suffix in _ONE_ARRAY:
            files = {self._only_name(path): path}
            yield Found(label, files, partial(formats.read_arrays, files))

    def _only_name(self, path: Path) -> str:
        if len(self._names) != 1:
            raise self._unnamed(path)
        return self._names[0]

    def _unnamed(self, path: Path) -> InputError:
        return InputError(
            f"{path} holds one unnamed array, but the model has {len(self._names)} {self._kind}s.",
            f"Save them by name: numpy.savez(path, **{self._kind}s).",
        )


def by_position(paths: Sequence[Path], names: Sequence[str]) -> dict[str, Path]:
    """Name the tensors of a test data set, a format in which names are optional."""
    labels = [formats.read_array(path)[0] for path in paths]
    if set(labels).isdisjoint(names):
        places = (int(path.stem.rpartition("_")[2]) for path in paths)
        ordered = range(len(paths)) if len(paths) == len(names) else places
        labels = [names[i] if i < len(names) else paths[-1].stem for i in ordered]
    elif len(paths) == len(names):
        labels = [label or name for label, name in zip(labels, names, strict=True)]
    return dict(zip(labels, paths, strict=True))


def _given(label: str, source: dict[str, Any] | Spooled) -> Found:
    load: Callable[[], dict[str, Any]] = source.copy if isinstance(source, dict) else source
    return Found(label, list(load()), load)


def _existing(source: str) -> Path:
    if not (path := Path(source)).exists():
        raise InputError(f"There is no data at {path}.", "Check the path.")
    return path


def _numbered(paths: Sequence[Path], kind: str) -> list[Path]:
    matching = (path for path in paths if re.fullmatch(rf"{kind}_\d+", path.stem, re.IGNORECASE))
    return sorted(matching, key=_natural)


def _name_in(stem: str, names: Sequence[str]) -> tuple[str, str] | None:
    """Split a stem such as `mask_2` or `2_mask` into the longest name in it, and the rest."""
    for name in sorted(names, key=len, reverse=True):
        spelled = re.escape(name), re.sub(r"\W", "_", name)  # a file cannot be called a/b:0
        pattern = r"(?:(.*[\W_\d]))??(?:{}|{})([\W_\d].*)?".format(*spelled)
        if match := re.fullmatch(pattern, stem):
            return name, "".join(filter(None, match.groups())).strip("_-. ")
    return None


def _natural(path: Path) -> list[str]:
    parts = re.split(r"(\d+)", path.name.lower())
    return [*(part.zfill(20) if part.isdigit() else part for part in parts), path.name]


def _loops_back(folder: Path) -> bool:
    above = (*folder.parents, *folder.parent.resolve().parents)
    return folder.is_symlink() and any(folder.resolve() == step.resolve() for step in above)

"""Let TensorRT-RTX's parser find its own library.

At the first plugin node, the parser of release 1.7 opens `libtensorrt_rtx.so`, and aborts the
process if that fails. The wheel ships only `libtensorrt_rtx.so.1`, and the loader's search path
is fixed when a process starts. But the loader first looks among the libraries that it has loaded,
and looks for symbols in a library's dependencies too. So we load an empty library that has the
missing name and depends on the real one: a symbolic link that needs no folder.
"""

import ctypes
import mmap
import os
import struct
import sys
from pathlib import Path

from trtgraft_plugins.runtime.errors import PluginError

_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 1, 5, 6, 10, 11, 14
_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
_ENTRY, _SYMBOL_BYTES = struct.Struct("<qQ"), 24
_SHARED_OBJECT, _READ_WRITE = 3, 6


def provide(alias: str, library: str) -> None:
    """Make the name `alias` open `library`, which is loaded already, in this process."""
    if sys.platform != "linux" or _is_loaded(alias) or not _is_loaded(library):
        return
    try:
        # Left open: the loader knows a library by its path, so the number must not be used again.
        descriptor = os.memfd_create(alias)
        os.write(descriptor, _empty_library(alias, library))
        ctypes.CDLL(f"/proc/self/fd/{descriptor}")
    except OSError as problem:
        try:
            ctypes.CDLL(alias)
        except OSError:
            raise PluginError(
                f"TensorRT's parser needs {alias}, which cannot be provided ({problem}). "
                f"Make a link of that name to {library}, in a folder on LD_LIBRARY_PATH."
            ) from None


def _is_loaded(name: str) -> bool:
    if sys.platform != "linux":
        return False
    try:
        ctypes.CDLL(name, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


def _empty_library(name: str, dependency: str) -> bytes:
    """A 64-bit ELF file: header, three segments, dynamic entries, the null symbol, strings."""
    strings = f"\0{name}\0{dependency}\0".encode()
    entries_at, entries_size = _HEADER.size + 3 * _SEGMENT.size, 7 * _ENTRY.size
    symbols_at = entries_at + entries_size
    strings_at = symbols_at + _SYMBOL_BYTES
    size = strings_at + len(strings)
    with Path("/proc/self/exe").open("rb") as python:
        identity, _, machine, *_ = _HEADER.unpack(python.read(_HEADER.size))
    layout = (_HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, 3, 0, 0, 0)
    segments = [
        (_PT_LOAD, 0, size, mmap.PAGESIZE),
        (_PT_DYNAMIC, entries_at, entries_size, 8),
        (_PT_GNU_STACK, 0, 0, 16),  # without it, the loader asks for an executable stack
    ]
    entries = [
        (_DT_SONAME, 1),
        (_DT_NEEDED, len(name) + 2),
        (_DT_STRTAB, strings_at),
        (_DT_STRSZ, len(strings)),
        (_DT_SYMTAB, symbols_at),
        (_DT_SYMENT, _SYMBOL_BYTES),
        (0, 0),
    ]
    parts = [_HEADER.pack(identity, _SHARED_OBJECT, machine, 1, 0, *layout)]
    for kind, at, length, alignment in segments:
        parts.append(_SEGMENT.pack(kind, _READ_WRITE, at, at, at, length, length, alignment))
    parts += [_ENTRY.pack(*entry) for entry in entries]
    return b"".join([*parts, bytes(_SYMBOL_BYTES), strings])

"""Loads a native export's library from a private copy, and unloads it when its last user has gone."""

import _ctypes
import ctypes
import os
import tempfile
import weakref
import zlib
from typing import IO


class SharedLibrary:
    """A loaded library, whose functions are in ``code``.

    The system's loader maps a library's file, so a process would die if a new export were copied over it. This loads a
    private copy instead.

    Args:
        content: The bytes of the library's file.
    """

    def __init__(self, content: bytes) -> None:
        copy = _nameless_file()
        copy.write(content)
        copy.flush()
        self.code = ctypes.CDLL(f"/proc/self/fd/{copy.fileno()}")
        unloader = weakref.finalize(self, _unload, self.code._handle, copy)
        unloader.atexit = False  # at exit, other threads may still be running its code


_loaded = weakref.WeakValueDictionary[tuple[int, int], SharedLibrary]()


def load_library(content: bytes) -> SharedLibrary:
    """Load a library's bytes. Its functions may be called only for as long as the result is held."""
    key = (zlib.crc32(content), len(content))
    library = _loaded.get(key) or SharedLibrary(content)
    _loaded[key] = library
    return library


def _nameless_file() -> IO[bytes]:
    """Open a new file, in memory if possible: a device's temporary folder may be read-only or forbid programs."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("shufflenet"), "wb")
    return tempfile.TemporaryFile()


def _unload(handle: int, copy: IO[bytes]) -> None:
    # The loader knows a library by its path, so the descriptor's number must not be reused any sooner.
    _ctypes.dlclose(handle)
    copy.close()

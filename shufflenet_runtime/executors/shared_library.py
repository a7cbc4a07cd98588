"""Loading a native export's library from a private copy, and unloading it when its last user has gone."""

import _ctypes
import ctypes
import os
import tempfile
import weakref
import zlib
from typing import IO


class SharedLibrary:
    """The loader maps a library's file, so a process dies if a new export is copied over it. Hence the copy."""

    def __init__(self, content: bytes) -> None:
        copy = _nameless_file()
        copy.write(content)
        copy.flush()
        self.code = ctypes.CDLL(f"/proc/self/fd/{copy.fileno()}")
        weakref.finalize(self, _unload, self.code._handle, copy).atexit = False  # other threads may still be in it


_loaded = weakref.WeakValueDictionary[tuple[int, int], SharedLibrary]()


def load_library(content: bytes) -> SharedLibrary:
    """Load a library's bytes. Its functions may be called only for as long as the result is held."""
    key = zlib.crc32(content), len(content)
    library = _loaded.get(key) or SharedLibrary(content)
    _loaded[key] = library
    return library


def _nameless_file() -> IO[bytes]:
    """In memory if this Python can, since a device's temporary folder may be read-only or forbid programs."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("shufflenet"), "wb")
    return tempfile.TemporaryFile()


def _unload(handle: int, copy: IO[bytes]) -> None:
    # The loader knows a library by its path, so the descriptor's number must not be reused any sooner.
    _ctypes.dlclose(handle)
    copy.close()

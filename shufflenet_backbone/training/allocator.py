"""Stops a CPU run from handing its activations' memory back to the operating system at every step."""

import ctypes
import platform

# These are from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_LARGEST_INT = 2**31 - 1


def keep_freed_memory() -> None:
    """Tell glibc's allocator to keep the memory that is freed. With any other C library, do nothing.

    By default it returns each large tensor to the system, and faulting that in again takes a quarter of every step.
    """
    library, _version = platform.libc_ver()
    if library == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _LARGEST_INT)

"""A static library in the format of GNU ar, which a machine without a toolchain cannot otherwise make."""

import struct
from collections.abc import Sequence

_MAGIC = b"!<arch>\n"


def _member(name: str, content: bytes) -> bytes:
    header = f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return header.encode() + content + b"\n" * (len(content) % 2)


def static_library(objects: Sequence[tuple[Sequence[str], bytes]]) -> bytes:
    """From object files, each with the symbols that a linker should find in it."""
    members = [_member(f"{index}.o/", code) for index, (_, code) in enumerate(objects)]
    symbols = [(name, index) for index, (names, _) in enumerate(objects) for name in names]
    names = b"".join(name.encode() + b"\0" for name, _ in symbols)
    start = len(_MAGIC) + len(_member("/", bytes(4 + 4 * len(symbols)) + names))
    offsets = [start + sum(map(len, members[:index])) for _, index in symbols]
    return (
        _MAGIC + _member("/", struct.pack(f">{1 + len(offsets)}I", len(offsets), *offsets) + names) + b"".join(members)
    )

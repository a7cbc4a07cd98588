"""Finding a font that has a class name's letters."""

import contextlib
import os
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

_FOLDERS = ("/usr/share/fonts", "~/.local/share/fonts", "/System/Library/Fonts", "/system/fonts", "$WINDIR/Fonts")
_NO_FONT_HAS = "\U0010fffe"
_BUILT_IN = ""  # in place of a file: Pillow's own font, which has little but ASCII


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | None:
    """One in which all of the text can be written, if this machine has any."""
    file = _file_with(frozenset(letter for letter in text if not letter.isascii()))
    return None if file is None else _font(file, size)


@cache
def _file_with(letters: frozenset[str]) -> str | None:
    for file in _files():
        with contextlib.suppress(OSError):  # a font that FreeType cannot use
            font = _font.__wrapped__(file, 12)
            if bytes(font.getmask(_NO_FONT_HAS)) not in (bytes(font.getmask(letter)) for letter in {*letters, "0"}):
                return file
    return None


def _files() -> Iterator[str]:
    if (matplotlib := find_spec("matplotlib")) and matplotlib.origin:  # it has DejaVu, with Greek and Cyrillic
        yield str(Path(matplotlib.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf")
    yield _BUILT_IN
    for folder in _FOLDERS:
        yield from sorted(map(str, Path(os.path.expandvars(folder)).expanduser().rglob("*.[ot]t[fc]")))


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    font = ImageFont.truetype(file, size) if file else ImageFont.load_default(size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font

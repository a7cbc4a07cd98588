"""Finds a font that has a class name's letters."""

import contextlib
import os
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

_FOLDERS = ("/usr/share/fonts", "~/.local/share/fonts", "/System/Library/Fonts", "/system/fonts", "$WINDIR/Fonts")
_NO_FONT_HAS = "\U0010fffe"  # so it shows how a font draws a letter that it lacks
_BUILT_IN = ""  # in place of a file: Pillow's own font, which has little but ASCII


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont | None:
    """Return a font that has all of a text's letters, or None if this machine has no such font.

    Args:
        text: The text to write.
        size: The font's size, in pixels.
    """
    file = _font_file_with(frozenset(letter for letter in text if not letter.isascii()))
    return None if file is None else _cached_font(file, size)


@cache
def _font_file_with(letters: frozenset[str]) -> str | None:
    """Return the first font file that has these letters, and digits."""
    for file in _font_files():
        with contextlib.suppress(OSError):  # a font that FreeType cannot use
            font = _load_font(file, 12)  # not cached, since most of those that are tried are never used
            missing_glyph = bytes(font.getmask(_NO_FONT_HAS))
            if all(bytes(font.getmask(letter)) != missing_glyph for letter in {*letters, "0"}):
                return file
    return None


def _font_files() -> Iterator[str]:
    """Yield this machine's font files, in order of preference."""
    matplotlib = find_spec("matplotlib")
    if matplotlib and matplotlib.origin:  # it has DejaVu, with Greek and Cyrillic
        yield str(Path(matplotlib.origin).with_name("mpl-data") / "fonts/ttf/DejaVuSans.ttf")
    yield _BUILT_IN
    for pattern in _FOLDERS:
        folder = Path(os.path.expandvars(pattern)).expanduser()
        yield from sorted(str(file) for file in folder.rglob("*.[ot]t[fc]"))


def _load_font(file: str, size: int) -> ImageFont.FreeTypeFont:
    font = ImageFont.load_default(size) if file == _BUILT_IN else ImageFont.truetype(file, size)
    assert isinstance(font, ImageFont.FreeTypeFont)
    return font


_cached_font = cache(_load_font)

"""This module reads XML, in whatever encoding it declares."""

import re
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from ...errors import FileError
from ..folders import read_bytes, read_start

Element: TypeAlias = etree._Element
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_OPENING_TAG = re.compile(r"<(?![?!])([\w:.-]+)")


def starts_with(file: str, tag: str) -> bool:
    """Return whether ``tag`` is the outermost element of ``file``, judging by its first few lines."""
    start = _COMMENT.sub("", read_start(Path(file)))
    first_tag = _OPENING_TAG.search(start)
    return first_tag is not None and first_tag[1] == tag


def parse(file: str, limit: int) -> Element:
    """Return a file's outermost element. Nothing that the file refers to is fetched.

    Args:
        file: The XML file.
        limit: The most bytes that it may have.
    """
    content = read_bytes(Path(file), limit).lstrip(b" \r\n\t")
    try:
        return etree.fromstring(content, etree.XMLParser(resolve_entities="internal"))
    except etree.XMLSyntaxError as error:
        raise FileError(file, f"is not valid XML: {error.msg:.200}") from None

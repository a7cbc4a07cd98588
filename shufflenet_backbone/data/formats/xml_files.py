"""XML, in whatever encoding it declares."""

import re
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from ...errors import FileError
from ..folders import read_bytes, read_start

Element: TypeAlias = etree._Element


def starts_with(file: str, tag: str) -> bool:
    """Whether that is its outermost element, judging by its first few lines."""
    first = re.search(r"<(?![?!])([\w:.-]+)", re.sub(r"<!--.*?-->", "", read_start(Path(file)), flags=re.DOTALL))
    return bool(first and first[1] == tag)


def parse(file: str, limit: int) -> Element:
    """Its outermost element. Nothing that it refers to is fetched."""
    try:
        return etree.fromstring(
            read_bytes(Path(file), limit).lstrip(b" \r\n\t"), etree.XMLParser(resolve_entities="internal")
        )
    except etree.XMLSyntaxError as error:
        raise FileError(file, f"is not valid XML: {error.msg:.200}") from None

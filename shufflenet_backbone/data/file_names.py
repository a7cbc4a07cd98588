"""What a file's name says of where its picture came from."""

import os
import re
import zlib

_EDITS = (
    "aug(?:ment(?:ed|ation)?)?|copy|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?|zoom(?:ed)?|shear(?:ed)?"
    "|shift(?:ed)?|scaled|resized|blur(?:red)?|bright(?:ness)?|contrast|nois[ey]|gr[ae]y(?:scale)?|jitter(?:ed)?"
)
# Roboflow ends each version of a photo with a hash. Other tools add a word for what they did, before or after.
_EDITED = re.compile(rf"\.rf\.[0-9a-f]{{16,}}$|^(?:{_EDITS})[ _-]*\d*[ _-]+|[ _-]+(?:{_EDITS})(?![a-z]).*")
_PASSED_FOLDER = re.compile(rf"(?:{_EDITS}|images|train|valid|val|test)[\d_]*")
_FRAME = re.compile(r"(.*(?:frame|mp4|mov|avi))[ _#-]*\d+")


def stem_of(path: str | bytes) -> str:
    """The whole path in lower case, without its suffix."""
    return os.path.splitext(os.fsdecode(path).lower())[0]  # noqa: PTH122


def origin_of(path: str) -> int:
    """A number for the name of the photo that this is, or is a version of. It is odd for a version."""
    *_, outer, inner, name = "", "", *stem_of(path).rsplit("/", 3)
    # Class folders often reuse names, but a split's folder or one for edited copies keeps nothing apart.
    folder = inner if not _PASSED_FOLDER.fullmatch(inner) else outer if re.fullmatch(_EDITS, inner) else ""
    original = _EDITED.sub("", name)
    return (zlib.crc32(os.fsencode(f"{folder}/{original}")) | 2) & ~1 | (original != name)


def shortest_namesake(stem: str, stems: set[str]) -> str:
    """The stem of another file that this one's only adds to, as ``img3_0_1731`` does to ``img3``; or else its own."""
    ends = (match.start() for match in re.compile("[ _-]").finditer(stem, stem.rfind("/") + 1))
    return next((stem[:end] for end in ends if stem[:end] in stems), stem)


def clip_of(stem: str) -> str:
    """The stem without its frame number, if it says that it is a frame."""
    folder, _, name = stem.rpartition("/")
    return f"{folder}/{match[1]}" if (match := _FRAME.match(name)) else stem

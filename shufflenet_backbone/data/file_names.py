"""A file's name can tell where its picture came from: an edit of another photo, or a frame of a clip."""

import os
import re
import zlib

_EDITS = (
    "aug(?:ment(?:ed|ation)?)?|copy|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?|zoom(?:ed)?|shear(?:ed)?"
    "|shift(?:ed)?|scaled|resized|blur(?:red)?|bright(?:ness)?|contrast|nois[ey]|gr[ae]y(?:scale)?|jitter(?:ed)?"
)
# Roboflow ends each version of a photo with a hash. Other tools add a word for what they did, before or after.
_EDIT_MARK = re.compile(rf"\.rf\.[0-9a-f]{{16,}}$|^(?:{_EDITS})[ _-]*\d*[ _-]+|[ _-]+(?:{_EDITS})(?![a-z]).*")
_EDIT_FOLDER = re.compile(_EDITS)
_GENERIC_FOLDER = re.compile(rf"(?:{_EDITS}|images|train|valid|val|test)[\d_]*")
_FRAME = re.compile(r"(.*(?:frame|mp4|mov|avi))[ _#-]*\d+")
_SEPARATOR = re.compile("[ _-]")


def bare_path(path: str | bytes) -> str:
    """Return the whole ``path`` in lower case, without its suffix."""
    return os.path.splitext(os.fsdecode(path).lower())[0]  # noqa: PTH122


def origin_of(path: str) -> int:
    """Return a number for the name of the photo that the file at ``path`` is, or is an edited version of.

    An original's number is even and never zero. Its versions have the odd number that follows.
    """
    parts = ["", "", *bare_path(path).rsplit("/", 3)]
    outer_folder, inner_folder, name = parts[-3:]
    # Class folders often reuse names, but a split's folder or one for edited copies keeps nothing apart.
    if _EDIT_FOLDER.fullmatch(inner_folder):
        folder = outer_folder
    elif _GENERIC_FOLDER.fullmatch(inner_folder):
        folder = ""
    else:
        folder = inner_folder
    original_name = _EDIT_MARK.sub("", name)
    checksum = zlib.crc32(os.fsencode(f"{folder}/{original_name}"))
    origin = (checksum | 2) & ~1
    return origin if name == original_name else origin + 1


def shortest_namesake(path: str, all_paths: set[str]) -> str:
    """Return the shortest path that this one only adds to, as ``img3_0_1731`` does to ``img3``, or else itself.

    Args:
        path: A file's path, as ``bare_path`` gives it.
        all_paths: The paths of all the files, in the same form.
    """
    start_of_name = path.rfind("/") + 1
    for separator in _SEPARATOR.finditer(path, start_of_name):
        shorter = path[: separator.start()]
        if shorter in all_paths:
            return shorter
    return path


def clip_of(path: str) -> str:
    """Return a bare ``path`` without its frame number, if its name says that it is a frame of a clip."""
    folder, _, name = path.rpartition("/")
    frame = _FRAME.match(name)
    return f"{folder}/{frame[1]}" if frame else path

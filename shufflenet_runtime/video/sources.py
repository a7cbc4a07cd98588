"""Tells videos, cameras and streams from images, by how they are named."""

import os
import re
from pathlib import Path

from ..addresses import is_url, without_secrets

VideoSource = str | int | os.PathLike[str]  # a file, a camera's number or a URL
_VIDEO_FILE = re.compile(
    r"\.(mp4|m4v|mov|qt|mkv|webm|avi|mpe?g|m2v|vob|m?ts|m2ts|m3u8|flv|f4v|wmv|asf|3gp|3g2|mxf|dav|h?26[45]|hevc|avc|ivf"
    r"|y4m|mjpe?g|ogv)$",
    re.IGNORECASE,
)


def is_camera(source: VideoSource) -> bool:
    """Return whether the source is a camera: a number that is not a file's name, or a Linux video device."""
    text = str(source)
    if re.fullmatch(r"\d{1,3}", text):
        return isinstance(source, int) or not os.path.lexists(text)
    return bool(re.fullmatch(r"/dev/(video\d+|v4l/by-\w+/.+)", text))


def is_video(source: VideoSource) -> bool:
    """Return whether the source is a camera, a stream, or a file with a video's suffix."""
    is_video_file = bool(_VIDEO_FILE.search(str(source))) and not Path(str(source)).is_dir()
    return is_video_file or is_live(source)


def name_of(source: VideoSource) -> str:
    """Return what messages and files call the source. The name holds no password."""
    if is_camera(source) and str(source).isdecimal():
        return f"camera {source}"
    return without_secrets(source)


def is_live(source: VideoSource) -> bool:
    """Return whether the source is a camera or a URL, which may never end."""
    return is_url(source) or is_camera(source)

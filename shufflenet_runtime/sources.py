"""Telling videos, cameras and streams from images, by how they are named."""

import os
import re
from pathlib import Path

VideoSource = str | int | os.PathLike[str]  # a file, a camera's number or a URL
_VIDEO_FILE = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m?ts|m2ts|flv|wmv|3gp|h26[45]|mjpe?g|ogv)$", re.I)


def is_url(source: VideoSource) -> bool:
    """Such as ``rtsp://camera/stream``."""
    return bool(re.match(r"[A-Za-z][\w+.-]+://", str(source)))


def is_camera(source: VideoSource) -> bool:
    """A number that is not a file's name, or Linux's device for one."""
    if re.fullmatch(r"\d{1,3}", text := str(source)):
        return isinstance(source, int) or not os.path.lexists(text)
    return bool(re.fullmatch(r"/dev/video\d+", text))


def is_video(source: VideoSource) -> bool:
    """A camera, a stream, or a file with a video's suffix."""
    is_video_file = bool(_VIDEO_FILE.search(str(source))) and not Path(str(source)).is_dir()
    return is_video_file or is_url(source) or is_camera(source)


def without_secrets(source: VideoSource) -> str:
    """For messages and files. A URL keeps only its scheme and host, since cameras put passwords in any part."""
    if not is_url(text := str(source)):
        return f"camera {text}" if is_camera(source) and text.isdecimal() else text
    # With an @ past the host, what looks like the host may be part of a password. Then nothing matches.
    host = re.fullmatch(r"[^/]*//(?:[^/?#]*@)?([\w.-]+|\[[\w:]+\])(:\d+)?(?:[/?#][^@]*)?", text)
    return f"{text.partition(':')[0]}://{''.join(host.groups('')) + '/' if host else ''}..."

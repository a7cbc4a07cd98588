"""Keeps the passwords in URLs out of messages and files."""

import os
import re

_URL = re.compile(r"[A-Za-z][\w+.-]+://")
# What a slip of the hand, or pathlib, makes of a URL: rtsp:/host, rtsp//host, rtsp:\\host, or a space or quote first.
_SCHEME = re.compile(r"""[\s"'<]*([A-Za-z][\w+.-]+)(?::+\s*[/\\]+|;?//)""")
# A login before something like a host, or a secret among a camera's parameters.
_LOGIN = re.compile(
    r"(?![A-Za-z]:[/\\]).*:.*@[\w-]*[.:/\[]|.*[?&/_](?:(?:login)?pas\w*|pwd|key|token|auth\w*)=",
    re.IGNORECASE | re.DOTALL,
)
_KNOWN_SCHEME = re.compile(r"(?:https?|rt[sm]ps?|srt|ftp|tcp|udp)$", re.IGNORECASE)
# With an @ past the host, what looks like the host may be part of a password. Then this does not match.
_HOST = re.compile(r"(?:[^/?#]*@)?(?P<host>(?:[\w.-]+|\[[\w:]+\])(?::\d+)?)(?:[/?#][^@]*)?")


def is_url(source: object) -> bool:
    """Return whether the source is a well-formed URL, such as ``rtsp://camera/stream``."""
    return bool(_URL.match(str(source)))


def may_hold_secrets(source: object) -> bool:
    """Return whether the source is a URL, or was probably meant as one. The name of an existing file is neither."""
    text = str(source)
    if is_url(text):
        return True
    resembles_url = _LOGIN.match(text) is not None or _starts_with_known_scheme(text)
    return resembles_url and not os.path.lexists(text)


def without_secrets(source: object) -> str:
    """Return the source as text. A URL keeps only its scheme and host, since cameras put passwords in any part."""
    text = str(source)
    if not may_hold_secrets(text):
        return text
    scheme = _SCHEME.match(text)
    if scheme is None or not (is_url(text) or _starts_with_known_scheme(text)):
        return "a malformed URL"
    address = _HOST.fullmatch(text[scheme.end() :])
    if address is None:
        return f"{scheme[1]}://..."
    return f"{scheme[1]}://{address['host']}/..."


def _starts_with_known_scheme(text: str) -> bool:
    scheme = _SCHEME.match(text)
    return scheme is not None and _KNOWN_SCHEME.match(scheme[1]) is not None

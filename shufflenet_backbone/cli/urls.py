"""URLs on the command line. They may hold passwords, so no message repeats one."""

import argparse
import re
from collections.abc import Iterator, Sequence

from shufflenet_runtime.addresses import is_url, may_hold_secrets, without_secrets

from ..errors import InputError

_TAKE_URLS = ("sources", "model", "models", "checkpoint", "pretrained", "load_from", "cfg_options")
_PEOPLE = ("name", "remove")  # who may be called by their email address
_NAMED_VALUE = re.compile(r"(?:--?[\w-]+|[\w.]+)=(.*)", re.DOTALL)  # --flag=VALUE, or a setting's KEY=VALUE


def refuse_misplaced(options: argparse.Namespace) -> None:
    """Raise if a URL is malformed, or stands where a file or a name should. It would end up in paths and logs."""
    for name, given in vars(options).items():
        for value in _texts_in(given):
            if not may_hold_secrets(value) or (name in _PEOPLE and "/" not in value):
                continue
            if name not in _TAKE_URLS:
                raise InputError(f"{name.replace('_', '-')} cannot be a URL; got {without_secrets(value)}")
            if not is_url(value):
                raise InputError("a URL is malformed; write it as in rtsp://user:password@host/path")


def hide_secrets(message: str, words: Sequence[str]) -> str:
    """The message, with each URL among the command's ``words`` cut down to its scheme and host."""
    for word in sorted(words, key=len, reverse=True):
        named = _NAMED_VALUE.fullmatch(word)
        value = named[1] if named else word
        if may_hold_secrets(value):
            for spelling in (value, repr(value)[1:-1]):
                message = message.replace(spelling, without_secrets(value))
    return message


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    else:
        yield str(value)

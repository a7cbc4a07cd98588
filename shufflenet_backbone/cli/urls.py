"""URLs on the command line. They may hold passwords, so no message repeats one."""

import argparse
import re
from collections.abc import Iterator, Sequence

from shufflenet_runtime.addresses import may_hold_secrets, without_secrets

from ..errors import InputError
from ..paths import check_url_is_well_formed

_ARGUMENTS_THAT_TAKE_URLS = ("sources", "model", "models", "checkpoint", "pretrained", "load_from", "cfg_options")
_ARGUMENTS_THAT_NAME_PEOPLE = ("name", "remove")
_NAMED_VALUE = re.compile(r"(?:--?[\w-]+|[\w.]+)=(.*)", re.DOTALL)  # --flag=VALUE, or a setting's KEY=VALUE


def refuse_misplaced(options: argparse.Namespace) -> None:
    """Raise if a URL is malformed, or stands where a file or a name should. It would end up in paths and logs."""
    for name, given in vars(options).items():
        for value in _texts_in(given):
            may_be_email_address = name in _ARGUMENTS_THAT_NAME_PEOPLE and "/" not in value
            if may_be_email_address or not may_hold_secrets(value):
                continue
            if name not in _ARGUMENTS_THAT_TAKE_URLS:
                raise InputError(f"{name.replace('_', '-')} cannot be a URL; got {without_secrets(value)}")
            check_url_is_well_formed(value)


def hide_secrets(message: str, words: Sequence[str]) -> str:
    """Return the message, with each URL among the command's ``words`` cut down to its scheme and host."""
    # The longest come first, since a short URL may be the start of a longer one.
    for word in sorted(words, key=len, reverse=True):
        named = _NAMED_VALUE.fullmatch(word)
        value = named[1] if named else word
        if may_hold_secrets(value):
            escaped = repr(value)[1:-1]
            for spelling in (value, escaped):
                message = message.replace(spelling, without_secrets(value))
    return message


def _texts_in(value: object) -> Iterator[str]:
    """Yield an argument's value as text, or each item of it, however deeply it is nested."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)
    else:
        yield str(value)

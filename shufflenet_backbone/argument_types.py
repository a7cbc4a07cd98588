"""Checks of the types of a public function's arguments. The command line's parser makes them for its flags."""

from collections.abc import Mapping

from .errors import InputError


def check_cfg_options(cfg_options: object) -> None:
    """Raise ``InputError`` unless the options are None, or a mapping whose keys are text."""
    if cfg_options is None:
        return
    if not isinstance(cfg_options, Mapping) or not all(isinstance(key, str) for key in cfg_options):
        raise InputError("cfg_options must be a dict from settings' dotted keys to their values")

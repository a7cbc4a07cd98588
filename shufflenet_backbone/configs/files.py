"""Config files, which are code and are trusted."""

import difflib
from collections.abc import Mapping
from pathlib import Path

from mmengine import Config
from mmengine.config.utils import ConfigParsingError

from ..compat.config_paths import SHIPPED_CONFIGS
from ..compat.config_variables import Variables, overriding
from ..errors import InputError
from .checking import RUNNER_SETTINGS

_FAULTS_IN_A_FILE = (
    SyntaxError,
    NameError,
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    OSError,
    RecursionError,
    ConfigParsingError,
)


def shipped_configs() -> dict[str, Path]:
    """Return the files of the configs that come with the package, by name."""
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob("[!_]*/*.py"))}


def is_shipped(config: Config) -> bool:
    """Return whether the config was read from a file that comes with the package."""
    return Path(config.filename).resolve().is_relative_to(SHIPPED_CONFIGS.resolve())


def run_config_file(name: str, overrides: Mapping[str, object]) -> tuple[Config, Variables]:
    """Run a config file, or the shipped config of that name, and return it with the variables that it uses.

    An override that names one of the file's own variables takes effect while the file runs.
    """
    path = _locate(name)
    for_variables = {key: value for key, value in overrides.items() if key not in RUNNER_SETTINGS}
    try:
        with overriding(for_variables) as variables:
            config = Config.fromfile(path)
    except _FAULTS_IN_A_FILE as error:
        raise InputError(f"{path}: cannot be read as a config: {error}") from None
    if not isinstance(config.get("model"), dict):
        raise InputError(f"{path}: has no `model`")
    variables.add_inherited(config.text)
    return config, variables


def _locate(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    shipped = shipped_configs()
    stem = Path(name).name.removesuffix(".py")
    if stem not in shipped:
        nearest = ", ".join(difflib.get_close_matches(stem, shipped, 3, 0))
        raise InputError(f"{name}: no such config. The nearest shipped ones are {nearest}")
    if name != stem:  # a path means that file, which may be an edited copy
        raise InputError(f"{name}: no such file. For the shipped config, give only its name: {stem}")
    return shipped[stem]

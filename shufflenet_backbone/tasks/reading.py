"""Reading a config file, and checking it against the settings of its task."""

from ..configs.reading import read_config

__all__ = ["read_config"]

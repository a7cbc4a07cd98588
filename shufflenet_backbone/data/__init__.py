"""What the three tasks share in reading and preparing data. Importing it registers those parts."""

from . import pixels, transforms

__all__ = ["pixels", "transforms"]

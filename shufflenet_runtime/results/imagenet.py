"""Gives English names to ImageNet's 1,000 classes."""

from functools import cache
from pathlib import Path


@cache
def english_names() -> dict[str, str]:
    """Return the names by WordNet id, as ImageNet's folders have those, in the order of a classifier's outputs."""
    lines = Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def readable_name(name: str) -> str:
    """Return the English name of a WordNet id. Any other name stays as it is."""
    return english_names().get(name, name)

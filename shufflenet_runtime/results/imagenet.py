"""ImageNet's 1,000 classes."""

from functools import cache
from pathlib import Path


@cache
def english_names() -> dict[str, str]:
    """By the WordNet ids that name ImageNet's folders, in the order of a classifier's outputs."""
    lines = Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines()
    return {line[:9]: line[10:] for line in lines}


def readable_name(name: str) -> str:
    """The English name of a WordNet id. Any other name stays as it is."""
    return english_names().get(name, name)

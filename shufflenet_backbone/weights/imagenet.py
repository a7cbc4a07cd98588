"""What ImageNet weights assume: the input's statistics and the 1,000 classes."""

from functools import cache
from pathlib import Path

MEAN = (123.675, 116.28, 103.53)  # RGB, 0 to 255
STD = (58.395, 57.12, 57.375)


@cache
def class_ids() -> tuple[str, ...]:
    """WordNet ids, which name ImageNet's folders, in the order of a classifier's outputs."""
    return tuple(Path(__file__).with_name("imagenet_ids.txt").read_text().split())


@cache
def readable_name(name: str) -> str:
    """The English name of a WordNet id. Any other name stays as it is."""
    if name not in class_ids():
        return name
    from torchvision.models import ShuffleNet_V2_X0_5_Weights  # slow to import, and rarely needed

    return ShuffleNet_V2_X0_5_Weights.DEFAULT.meta["categories"][class_ids().index(name)]

"""What ImageNet weights assume: the input's statistics and the 1,000 classes."""

from shufflenet_runtime.results import english_names

MEAN = (123.675, 116.28, 103.53)  # RGB, 0 to 255
STD = (58.395, 57.12, 57.375)


def class_ids() -> tuple[str, ...]:
    """Return the WordNet ids, which name ImageNet's folders, in the order of a classifier's outputs."""
    return tuple(english_names())

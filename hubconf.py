"""``torch.hub.load(REPOSITORY, "shufflenet", weights="pytorchcv_v1_g2_x1.0")`` gives the backbone."""

from typing import Any

from shufflenet_backbone import ShuffleNet, load_backbone

dependencies = ["torch", "torchvision", "mmengine"]


def shufflenet(weights: str | None = None, **options: Any) -> ShuffleNet:
    """``weights`` is a file, a URL, or a catalogue name. It also chooses the variant."""
    return load_backbone(weights, **options).train() if weights else ShuffleNet(**options)

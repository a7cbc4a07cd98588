"""``torch.hub.load(REPOSITORY, "shufflenet", weights="pytorchcv_v1_g2_x1.0")`` gives the backbone."""

from typing import Any

from shufflenet_backbone import ShuffleNet
from shufflenet_backbone.weights.catalogue import CATALOGUE

dependencies = ["torch", "torchvision", "mmengine"]


def shufflenet(weights: str | None = None, **options: Any) -> ShuffleNet:
    """``weights`` is a file, a URL, or a catalogue name, which also chooses the variant."""
    variant = CATALOGUE[weights].backbone if weights in CATALOGUE else {}
    backbone = ShuffleNet(
        **variant | options, init_cfg=dict(type="Pretrained", checkpoint=weights) if weights else None
    )
    backbone.init_weights()
    return backbone

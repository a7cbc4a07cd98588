"""``torch.hub.load(REPOSITORY, "shufflenet", weights="pytorchcv_v1_g2_x1.0")`` gives the backbone."""

from typing import Any

from shufflenet_backbone import ShuffleNet, load_backbone

dependencies = ["torch", "torchvision", "mmengine"]


def shufflenet(weights: str | None = None, **options: Any) -> ShuffleNet:
    """Return the ShuffleNet backbone, in training mode.

    Args:
        weights: A file, a URL or a catalogue name, which also chooses the variant. None gives random weights.
        **options: Arguments of ``ShuffleNet``, such as ``out_indices``.
    """
    if weights:
        return load_backbone(weights, **options).train()
    return ShuffleNet(**options)

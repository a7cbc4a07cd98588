"""ArcFace's loss (Deng et al., arXiv 1801.07698)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class ArcMargin(nn.Module):
    """A softmax over the cosines to each identity's centre, in which an image's own must win by an angle.

    Args:
        identities: How many there are. Training sets it from the data.
        angle: The margin, in radians.
        scale: Of the cosines, as logits.
        sampled: The most centres in one step: the batch's own, and others at random (An et al., arXiv 2010.05222).
            So a step's activations do not grow with the number of identities.
    """

    def __init__(
        self, dimensions: int, identities: int = 2, angle: float = 0.5, scale: float = 32, sampled: int = 8192
    ) -> None:
        super().__init__()
        self.angle, self.scale, self.sampled = angle, scale, sampled
        self.centres = nn.Parameter(0.01 * torch.randn(identities, dimensions))  # short, so that they turn quickly

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        centres: Tensor = self.centres
        if len(centres) > (count := max(self.sampled, len(labels))):
            chosen = (
                torch.rand(len(centres), device=labels.device)
                .index_fill(0, labels, 2)
                .topk(count)
                .indices.sort()
                .values
            )
            centres, labels = centres.index_select(0, chosen), torch.searchsorted(chosen, labels)
        with torch.autocast(labels.device.type, enabled=False):
            cosines = functional.normalize(embeddings.float()) @ functional.normalize(centres).T
        own = cosines.gather(1, labels[:, None]).clamp(-1 + 1e-6, 1 - 1e-6)
        # Past a half turn the cosine would rise again, so there the margin becomes a constant.
        beyond = own + math.cos(self.angle) - 1
        pushed = torch.where(own > -math.cos(self.angle), (own.acos() + self.angle).cos(), beyond)
        return functional.cross_entropy(self.scale * cosines.scatter(1, labels[:, None], pushed), labels)

"""ArcFace's loss (Deng et al., arXiv 1801.07698)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class ArcMargin(nn.Module):
    """A softmax over an embedding's cosines to each identity's centre. The true identity must win by an angle.

    Args:
        dimensions: The length of an embedding. The model supplies it.
        identities: The number of identities. Training sets it from the data.
        angle: The margin, in radians.
        scale: The factor that turns cosines into logits.
        sampled: The most centres to use in one step: the batch's own, and others at random (An et al., arXiv
            2010.05222). So a step's activations do not grow with the number of identities.
    """

    def __init__(
        self, dimensions: int, identities: int = 2, angle: float = 0.5, scale: float = 32, sampled: int = 8192
    ) -> None:
        super().__init__()
        self.angle = angle
        self.scale = scale
        self.sampled = sampled
        self.centres = nn.Parameter(0.01 * torch.randn(identities, dimensions))  # short, so that they turn quickly

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of a batch.

        Args:
            embeddings: A vector for each image, which need not be normalised.
            labels: The identity of each image.
        """
        centres, labels = self._sample_centres(labels)
        with torch.autocast(labels.device.type, enabled=False):
            cosines = functional.normalize(embeddings.float()) @ functional.normalize(centres).T
        true_cosines = cosines.gather(1, labels[:, None])
        penalised = self._with_margin(true_cosines)
        logits = self.scale * cosines.scatter(1, labels[:, None], penalised)
        return functional.cross_entropy(logits, labels)

    def _sample_centres(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the centres to use in this step, and the labels as indices into those."""
        sample_size = max(self.sampled, len(labels))
        if len(self.centres) <= sample_size:
            return self.centres, labels
        priorities = torch.rand(len(self.centres), device=labels.device)
        priorities = priorities.index_fill(0, labels, 2)  # the batch's own identities come before any random draw
        chosen = priorities.topk(sample_size).indices.sort().values
        return self.centres.index_select(0, chosen), torch.searchsorted(chosen, labels)

    def _with_margin(self, cosines: Tensor) -> Tensor:
        """Return the cosines that these would be if their angles were wider by the margin."""
        cosines = cosines.clamp(-1 + 1e-6, 1 - 1e-6)  # the gradient of acos is infinite at both ends
        # Past a half turn the cosine would rise again, so there the margin is a constant instead.
        lowered = cosines + math.cos(self.angle) - 1
        is_within_half_turn = cosines > -math.cos(self.angle)
        widened = (cosines.acos() + self.angle).cos()
        return torch.where(is_within_half_turn, widened, lowered)

"""Learning from a timm model's view of each training image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError


class Teacher:
    """A timm classifier behind its own preprocessing. It is no ``nn.Module``, so it is never trained or saved."""

    def __init__(self, name: str, levels: int, size: int | None = None) -> None:
        import timm  # an optional extra

        try:
            self.model: Any = timm.create_model(name, pretrained=True)
        except (RuntimeError, OSError) as error:
            raise InputError(f"cannot load the teacher {name!r}: {error}") from None
        if not self.model.num_classes:
            raise InputError(f"the teacher {name!r} has no classifier")
        self.model.eval().to(memory_format=torch.channels_last)
        own = timm.data.resolve_model_data_config(self.model)
        self.levels, self.size, self.interpolation = levels, size or own["input_size"][1:], own["interpolation"]
        self.mean, self.std = (255 * torch.tensor(own[key]).view(3, 1, 1) for key in ("mean", "std"))

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Its logits, and its last few feature maps."""
        if self.mean.device != pixels.device:
            self.model, self.mean, self.std = (part.to(pixels.device) for part in (self.model, self.mean, self.std))
        inputs = functional.interpolate((pixels - self.mean) / self.std, self.size, mode=self.interpolation)
        last, maps = self.model.forward_intermediates(inputs, indices=self.levels)
        return self.model.forward_head(last), maps

    def __deepcopy__(self, memo: object) -> "Teacher":
        return self  # EMA copies the student


class Distillation(nn.Module):
    """Linear layers on the student that learn to give the teacher's scores and its feature maps.

    The scores (Hinton et al., arXiv 1503.02531) are in the teacher's classes, which need not be the student's.
    The maps (Romero et al., arXiv 1412.6550) say far more of each image, and say it to the early stages too.

    Args:
        teacher: A timm model's name.
        weight: That of the scores' loss.
        map_weight: That of the maps' loss.
        size: The side of the teacher's input, in place of its own.
    """

    def __init__(
        self,
        pooled_width: int,
        map_widths: Sequence[int],
        teacher: str,
        temperature: float = 2.0,
        weight: float = 1.0,
        map_weight: float = 8.0,
        size: int | None = None,
    ) -> None:
        super().__init__()
        self.teacher = Teacher(teacher, len(map_widths), size)
        self.temperature, self.weight, self.map_weight = temperature, weight, map_weight
        try:
            logits, maps = self.teacher(torch.zeros(1, 3, 1, 1))
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"the teacher {teacher!r} cannot run at size {self.teacher.size}: {error}") from None
        self.fc = nn.Linear(pooled_width, logits.shape[1])
        self.projections = nn.ModuleList(
            nn.Conv2d(width, wanted.shape[1], 1) for width, wanted in zip(map_widths, maps, strict=True) if map_weight
        )

    def forward(self, pixels: Tensor, pooled: Tensor, maps: Sequence[Tensor]) -> dict[str, Tensor]:
        logits, wanted = self.teacher(pixels)
        losses = dict(loss_teacher=self.weight * score_loss(self.fc(pooled), logits, self.temperature))
        for level, project in enumerate(self.projections):
            losses[f"loss_map{level}"] = self.map_weight * map_loss(project(maps[level]), wanted[level])
        return losses


def score_loss(logits: Tensor, wanted: Tensor, temperature: float) -> Tensor:
    """The KL divergence from the teacher's softened scores, scaled so that its gradient suits any temperature."""
    found, wanted = (each.float() / temperature for each in (logits, wanted))
    return temperature**2 * functional.kl_div(found.log_softmax(1), wanted.softmax(1), reduction="batchmean")


def map_loss(found: Tensor, wanted: Tensor) -> Tensor:
    """The share of the teacher's variance that is missed. Its channels count alike, so one weight suits any teacher."""
    wanted = functional.adaptive_avg_pool2d(wanted.float(), (found.shape[2], found.shape[3]))
    return functional.mse_loss(found.float(), functional.batch_norm(wanted, None, None, training=True))

"""Learning from a timm model's view of each training image."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError


class Teacher:
    """A timm classifier behind its own preprocessing. It is not an ``nn.Module``, so it is never trained or saved.

    Args:
        name: The name of a pretrained timm model.
        levels: How many of its last feature maps to give.
        size: The side of its input. By default, it is the size that it was trained at.
    """

    def __init__(self, name: str, levels: int, size: int | None = None) -> None:
        import timm  # an optional extra

        try:
            self.model: Any = timm.create_model(name, pretrained=True)
        except (RuntimeError, OSError) as error:
            raise InputError(f"cannot load the teacher {name!r}: {error}") from None
        if not self.model.num_classes:
            raise InputError(f"the teacher {name!r} has no classifier")
        self.model.eval().to(memory_format=torch.channels_last)

        preprocessing = timm.data.resolve_model_data_config(self.model)
        self.levels = levels
        self.size = size or preprocessing["input_size"][1:]
        self.interpolation = preprocessing["interpolation"]
        self.mean = 255 * torch.tensor(preprocessing["mean"]).view(3, 1, 1)
        self.std = 255 * torch.tensor(preprocessing["std"]).view(3, 1, 1)

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the teacher's logits and its last feature maps, for a batch of 8-bit RGB images."""
        if self.mean.device != pixels.device:
            self.model = self.model.to(pixels.device)
            self.mean = self.mean.to(pixels.device)
            self.std = self.std.to(pixels.device)
        normalised = (pixels - self.mean) / self.std
        inputs = functional.interpolate(normalised, self.size, mode=self.interpolation)
        features, maps = self.model.forward_intermediates(inputs, indices=self.levels)
        return self.model.forward_head(features), maps

    def __deepcopy__(self, memo: object) -> "Teacher":
        return self  # a moving average copies the student, which needs no second teacher


class Distillation(nn.Module):
    """Linear layers on the student that learn to give the teacher's scores and its feature maps.

    The scores (Hinton et al., arXiv 1503.02531) are in the teacher's classes, which need not be the student's.
    The maps (Romero et al., arXiv 1412.6550) say far more of each image, and say it to the early stages too.

    Args:
        pooled_width: The length of the student's pooled vector. The classifier supplies it.
        map_widths: The width of each of the student's maps. The classifier supplies them.
        teacher: The name of a pretrained timm model.
        temperature: What both models' logits are divided by, to soften their scores.
        weight: The weight of the scores' loss.
        map_weight: The weight of each map's loss. At 0, only the scores are learnt.
        size: The side of the teacher's input. By default, it is the size that the teacher was trained at.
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
        self.temperature = temperature
        self.weight = weight
        self.map_weight = map_weight

        try:  # one trial run tells the widths of the teacher's outputs
            teacher_logits, teacher_maps = self.teacher(torch.zeros(1, 3, 1, 1))
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"the teacher {teacher!r} cannot run at size {self.teacher.size}: {error}") from None
        self.fc = nn.Linear(pooled_width, teacher_logits.shape[1])
        self.projections = nn.ModuleList()
        if map_weight:
            for width, teacher_map in zip(map_widths, teacher_maps, strict=True):
                self.projections.append(nn.Conv2d(width, teacher_map.shape[1], 1))

    def forward(self, pixels: Tensor, pooled: Tensor, maps: Sequence[Tensor]) -> dict[str, Tensor]:
        """Return the losses of a batch, by name.

        Args:
            pixels: The batch of 8-bit RGB images, which the teacher is shown.
            pooled: The student's pooled vector for each image.
            maps: The student's feature maps.
        """
        teacher_logits, teacher_maps = self.teacher(pixels)
        losses = dict(loss_teacher=self.weight * score_loss(self.fc(pooled), teacher_logits, self.temperature))
        for level, projection in enumerate(self.projections):
            projected = projection(maps[level])
            losses[f"loss_map{level}"] = self.map_weight * map_loss(projected, teacher_maps[level])
        return losses


def score_loss(student_logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Return the KL divergence from the teacher's softened scores, scaled so that its gradient suits any temperature.

    Args:
        student_logits: The student's logits, as images x the teacher's classes.
        teacher_logits: The teacher's logits, likewise.
        temperature: What both are divided by.
    """
    student_log_scores = (student_logits.float() / temperature).log_softmax(dim=1)
    teacher_scores = (teacher_logits.float() / temperature).softmax(dim=1)
    return temperature**2 * functional.kl_div(student_log_scores, teacher_scores, reduction="batchmean")


def map_loss(student_map: Tensor, teacher_map: Tensor) -> Tensor:
    """Return the share of the variance of the teacher's map that the student misses.

    Each of the teacher's channels is standardised first, so that one weight suits any teacher.

    Args:
        student_map: The student's map, projected to the teacher's width.
        teacher_map: The teacher's map, which may have another height and width.
    """
    height, width = student_map.shape[2:]
    resized = functional.adaptive_avg_pool2d(teacher_map.float(), (height, width))
    standardised = functional.batch_norm(resized, running_mean=None, running_var=None, training=True)
    return functional.mse_loss(student_map.float(), standardised)

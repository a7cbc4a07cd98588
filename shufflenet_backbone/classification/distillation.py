"""Learning from a timm model's view of each training image (Hinton et al., arXiv 1503.02531)."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..errors import InputError


class Distillation(nn.Module):
    """A second classifier on the student's features, trained to give the teacher's softened scores.

    It answers in the teacher's classes, so they need not be the student's. The teacher is loaded at the first
    training step, and is no part of this module or of its checkpoints.

    Args:
        teacher: A timm model's name.
        outputs: How many classes the teacher has.
    """

    def __init__(
        self, features: int, teacher: str, outputs: int = 1000, temperature: float = 2.0, weight: float = 1.0
    ) -> None:
        super().__init__()
        self.fc = nn.Linear(features, outputs)
        self.teacher_name, self.temperature, self.weight = teacher, temperature, weight

    def forward(self, features: Tensor, pixels: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self._teacher(pixels).float() / self.temperature
        found = self.fc(features).float() / self.temperature
        divergence = functional.kl_div(found.log_softmax(1), wanted.softmax(1), reduction="batchmean")
        return self.weight * self.temperature**2 * divergence

    @cached_property
    def _teacher(self) -> Callable[[Tensor], Tensor]:
        import timm  # an optional extra

        try:
            model: Any = timm.create_model(self.teacher_name, pretrained=True)
        except (RuntimeError, OSError) as error:
            raise InputError(f"cannot load the teacher {self.teacher_name!r}: {error}") from None
        if model.num_classes != self.fc.out_features:
            raise InputError(f"the teacher has {model.num_classes} classes; set model.distillation.outputs to that")
        model.eval().requires_grad_(False).to(self.fc.weight.device, memory_format=torch.channels_last)
        own = timm.data.resolve_model_data_config(model)
        mean, std = (255 * self.fc.weight.new_tensor(own[key]).view(3, 1, 1) for key in ("mean", "std"))

        def teach(pixels: Tensor) -> Tensor:
            return model(
                functional.interpolate((pixels - mean) / std, own["input_size"][1:], mode=own["interpolation"])
            )

        return teach

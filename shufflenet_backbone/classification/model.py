"""The backbone with a linear classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from mmengine.structures import BaseDataElement
from torch import Tensor, nn

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import TopK

from ..backbone import ConvNorm
from ..backbone.network import InitConfig, strict_init_cfg
from ..tasks.pixel_model import Normalize, PixelModel
from .distillation import Distillation


class Head(nn.Module):
    """An optional widening to ``hidden`` channels and pooling, in ``pool``; then dropout and a linear layer."""

    def __init__(self, in_channels: int, hidden: int | None, num_classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.widen = ConvNorm(in_channels, hidden) if hidden else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(hidden or in_channels, num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)

    def pool(self, features: Tensor) -> Tensor:
        """Widen the backbone's last map, and average it to one vector for each image."""
        # Unlike mean(), pooling hands back a gradient in the layout of its input.
        return nn.functional.adaptive_avg_pool2d(self.widen(features), 1).flatten(1)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.fc(self.dropout(pooled))


@MODELS.register_module()
class ShuffleClassifier(PixelModel, BaseModel):
    """The papers' classifiers. V2's has a wide 1x1 convolution that detection and segmentation leave out.

    Args:
        head: ``num_classes``, and optionally ``dropout``.
        distillation: The arguments of ``Distillation``, such as ``dict(teacher="resnet50")``.
        init_cfg: ``Pretrained`` here loads the head too, where it has the right size.
    """

    task = "classification"

    def __init__(
        self,
        backbone: Mapping[str, Any],
        head: Mapping[str, Any],
        label_smoothing: float = 0.1,
        distillation: Mapping[str, Any] | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(data_preprocessor or dict(type="StackPixels"), strict_init_cfg(init_cfg))
        self.normalize, self.label_smoothing = Normalize(backbone), label_smoothing
        self.backbone = MODELS.build({**backbone, "out_indices": (1, 2, 3)})
        *_, width = widths = self.backbone.out_channels
        hidden = None if self.backbone.arch == "v1" else 2048 if width > 900 else 1024
        self.head = Head(width, hidden, **head)
        self.distillation = Distillation(hidden or width, widths, **distillation) if distillation else None

    def network(self, pixels: Tensor) -> Tensor:
        return self.head(self.head.pool(self.backbone(self.normalize(pixels))[-1]))

    def decoder(self) -> TopK:
        return TopK()

    def output_names(self) -> tuple[str, ...]:
        return ("logits",)

    def loss(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        """The losses of a batch: that of its labels, and those of any teacher."""
        maps = self.backbone(self.normalize(pixels))
        pooled = self.head.pool(maps[-1])
        taught = self.distillation(pixels, pooled, maps) if self.distillation else {}
        return self.loss_of(self.head(pooled), samples) | taught

    def loss_of(self, logits: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        labels = torch.tensor([sample.label for sample in samples], device=logits.device)
        return dict(
            loss_label=nn.functional.cross_entropy(logits.float(), labels, label_smoothing=self.label_smoothing)
        )

    def forward(
        self, inputs: Tensor, data_samples: Sequence[BaseDataElement] = (), mode: str = "tensor"
    ) -> Tensor | dict[str, Tensor] | Sequence[BaseDataElement]:
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            rankings = self.results(inputs, [Size.of_shape(inputs.shape[2:])] * len(inputs))
            for sample, ranking in zip(data_samples, rankings, strict=True):
                sample.ranking = ranking
            return data_samples
        return self.network(inputs)

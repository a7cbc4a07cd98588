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
    """The classifier's layers. ``pool`` makes a vector of the backbone's last map, and ``forward`` makes logits of it.

    Args:
        in_channels: The width of the backbone's last map.
        hidden: The width that a 1x1 convolution gives that map before it is pooled, or None for no such layer.
        num_classes: The number of classes.
        dropout: The share of the pooled vector that is dropped in training.
    """

    def __init__(self, in_channels: int, hidden: int | None, num_classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.widen = ConvNorm(in_channels, hidden) if hidden else nn.Identity()
        self.dropout = nn.Dropout(dropout)
        self.fc = nn.Linear(hidden or in_channels, num_classes)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)

    def pool(self, features: Tensor) -> Tensor:
        """Widen the backbone's last map, and average it to one vector for each image."""
        widened = self.widen(features)
        # Unlike mean(), pooling hands back a gradient in the layout of its input.
        return nn.functional.adaptive_avg_pool2d(widened, 1).flatten(1)

    def forward(self, pooled: Tensor) -> Tensor:
        return self.fc(self.dropout(pooled))


@MODELS.register_module()
class ShuffleClassifier(PixelModel, BaseModel):
    """The classifiers of the ShuffleNet papers. V2's has a wide 1x1 convolution that the other tasks leave out.

    Args:
        backbone: The config of a ``ShuffleNet``.
        head: It has ``num_classes``, and may have ``dropout``.
        label_smoothing: The share of each target that is spread evenly over all the classes.
        distillation: The arguments of ``Distillation``, such as ``dict(teacher="resnet50")``, or None for no teacher.
        data_preprocessor: The config of what makes a batch of samples. By default it is ``StackPixels``.
        init_cfg: MMEngine's config of how the weights start. ``Pretrained`` here loads the head too, if it fits.
    """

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
        self.normalize = Normalize(backbone)
        self.label_smoothing = label_smoothing
        self.backbone = MODELS.build({**backbone, "out_indices": (1, 2, 3)})
        map_widths = self.backbone.out_channels
        last_width = map_widths[-1]
        hidden_width = _hidden_width(self.backbone.arch, last_width)
        self.head = Head(last_width, hidden_width, **head)
        pooled_width = hidden_width or last_width
        self.distillation = Distillation(pooled_width, map_widths, **distillation) if distillation else None

    def network(self, pixels: Tensor) -> Tensor:
        maps = self.backbone(self.normalize(pixels))
        return self.head(self.head.pool(maps[-1]))

    def decoder(self) -> TopK:
        return TopK()

    def output_names(self) -> tuple[str, ...]:
        return ("logits",)

    def loss(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        """Return the losses of a batch, by name: one for its labels, and more if there is a teacher.

        Args:
            pixels: A batch of 8-bit RGB images.
            samples: A data sample for each image, with its ``label``.
        """
        maps = self.backbone(self.normalize(pixels))
        pooled = self.head.pool(maps[-1])
        teacher_losses = self.distillation(pixels, pooled, maps) if self.distillation else {}
        return self.loss_of(self.head(pooled), samples) | teacher_losses

    def loss_of(self, logits: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        labels = torch.tensor([sample.label for sample in samples], device=logits.device)
        loss = nn.functional.cross_entropy(logits.float(), labels, label_smoothing=self.label_smoothing)
        return dict(loss_label=loss)

    def forward(
        self, inputs: Tensor, data_samples: Sequence[BaseDataElement] = (), mode: str = "tensor"
    ) -> Tensor | dict[str, Tensor] | Sequence[BaseDataElement]:
        """Run the model in one of MMEngine's three modes.

        Args:
            inputs: A batch of 8-bit RGB images.
            data_samples: A data sample for each image.
            mode: ``"loss"`` returns the losses, ``"predict"`` returns the samples with each one's ``ranking``, and
                ``"tensor"`` returns the logits.
        """
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            input_size = Size.of_shape(inputs.shape[2:])
            rankings = self.results(inputs, [input_size] * len(inputs))
            for sample, ranking in zip(data_samples, rankings, strict=True):
                sample.ranking = ranking
            return data_samples
        return self.network(inputs)


def _hidden_width(arch: str, last_width: int) -> int | None:
    """Return the width of the paper's last convolution. V1 has none, and V2 doubles it for its widest model."""
    if arch == "v1":
        return None
    return 2048 if last_width > 900 else 1024

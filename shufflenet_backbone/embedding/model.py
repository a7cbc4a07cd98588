"""The backbone with a head that gives one vector for an image."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from mmengine.structures import BaseDataElement
from torch import Tensor, nn
from torch.nn import functional

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import UnitVector

from ..backbone import ConvNorm
from ..backbone.network import InitConfig
from ..tasks.pixel_model import Normalize, PixelModel
from .margin import ArcMargin
from .teachers import open_teacher


class Head(nn.Sequential):
    """MobileFaceNet's (Chen et al., arXiv 1804.07573). It pools with a weight for each place in the map."""

    def __init__(self, in_channels: int, map_size: Size, hidden: int = 512, dimensions: int = 128) -> None:
        weighing = nn.Conv2d(hidden, hidden, (map_size.height, map_size.width), groups=hidden, bias=False)
        nn.init.constant_(weighing.weight, (map_size.width * map_size.height) ** -0.5)
        mixing = ConvNorm(hidden, dimensions, act_cfg=None)
        super().__init__(ConvNorm(in_channels, hidden), weighing, nn.BatchNorm2d(hidden), mixing, nn.Flatten())
        self.dimensions = dimensions


class Distillation(nn.Module):
    """Compares the student's embeddings with a teacher's. The other arguments are those of ``open_teacher``."""

    def __init__(self, dimensions: int, teacher: str, weight: float = 60.0, **reading: Any) -> None:
        super().__init__()
        self.teacher, self.weight = open_teacher(teacher, **reading), weight
        wider = self.teacher.dimensions > dimensions
        self.axes = nn.Parameter(torch.eye(self.teacher.dimensions, dimensions)) if wider else None

    def forward(self, embeddings: Tensor, taught: Tensor) -> Tensor:
        """The cosine between the two, for each image."""
        with torch.autocast(embeddings.device.type, enabled=False):
            found, wanted = embeddings.float(), taught.to(embeddings.device)
            if self.axes is not None:  # at right angles, so that the student's own cosines are the ones that it learns
                axes, triangle = torch.linalg.qr(self.axes)
                found = found @ (axes * triangle.diagonal().sign()).T
            return functional.cosine_similarity(found, functional.pad(wanted, (0, found.shape[1] - wanted.shape[1])))


@MODELS.register_module()
class ShuffleEmbedder(PixelModel, BaseModel):
    """Images of one identity get vectors with a high cosine.

    Args:
        size: The input's width and height, which the head's weights depend on.
        head: ``hidden`` and ``dimensions``.
        margin: The arguments of ``ArcMargin``, to learn from labels.
        distillation: The arguments of ``Distillation``, to learn from a teacher.
    """

    task = "embedding"

    def __init__(
        self,
        backbone: Mapping[str, Any],
        size: Sequence[int] = (112, 112),
        head: Mapping[str, int] | None = None,
        margin: Mapping[str, Any] | None = None,
        distillation: Mapping[str, Any] | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: InitConfig = None,
    ) -> None:
        super().__init__(data_preprocessor or dict(type="StackPixels"), init_cfg)
        self.normalize, self.backbone = Normalize(backbone), MODELS.build({**backbone, "out_indices": (3,)})
        (width,), (stride,) = self.backbone.out_channels, self.backbone.out_strides
        self.head = Head(width, Size(*(-(-side // stride) for side in size)), **head or {})
        self.margin = ArcMargin(self.head.dimensions, **margin) if margin else None
        self.distillation = Distillation(self.head.dimensions, **distillation) if distillation else None

    def network(self, pixels: Tensor) -> Tensor:
        return self.head(self.backbone(self.normalize(pixels))[-1])

    def decoder(self) -> UnitVector:
        return UnitVector()

    def output_names(self) -> tuple[str, ...]:
        return ("embedding",)

    def loss(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        """The losses of a batch: that of its labels, and that of any teacher."""
        losses = self.loss_of(embeddings := self.network(pixels), samples)
        if self.distillation:
            cosines = self.distillation(embeddings, self.distillation.teacher(pixels, samples))
            losses["loss_teacher"] = self.distillation.weight * (1 - cosines.mean())
        return losses

    def loss_of(self, embeddings: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        labels = torch.tensor([sample.label for sample in samples], device=embeddings.device)
        return dict(loss_margin=self.margin(embeddings, labels)) if self.margin else {}

    def forward(
        self, inputs: Tensor, data_samples: Sequence[BaseDataElement] = (), mode: str = "tensor"
    ) -> Tensor | dict[str, Tensor] | Sequence[BaseDataElement]:
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            found = self.results(inputs, [Size.of_shape(inputs.shape[2:])] * len(inputs))
            for sample, (vector,) in zip(data_samples, found, strict=True):
                sample.embedding = vector
            if self.distillation:
                vectors = torch.stack([torch.from_numpy(vector) for (vector,) in found]).to(inputs.device)
                taught = functional.normalize(self.distillation.teacher(inputs, data_samples))
                for sample, own, cosine in zip(data_samples, taught, self.distillation(vectors, taught), strict=True):
                    sample.teacher_embedding, sample.teacher_cosine = own.numpy(), cosine.item()
            return data_samples
        return self.network(inputs)

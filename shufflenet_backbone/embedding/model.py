"""The backbone with a head that gives one vector for an image."""

import hashlib
import math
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
from ..weights.files import State
from .margin import ArcMargin
from .teachers import open_teacher


class Head(nn.Sequential):
    """MobileFaceNet's head (Chen et al., arXiv 1804.07573), which pools with a weight for each place in the map."""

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
        self.teacher = open_teacher(teacher, **reading)
        self.weight = weight
        is_teacher_wider = self.teacher.dimensions > dimensions
        self.axes = nn.Parameter(torch.eye(self.teacher.dimensions, dimensions)) if is_teacher_wider else None

    def forward(self, embeddings: Tensor, taught: Tensor) -> Tensor:
        """Return the cosine between the student's embedding and the teacher's, for each image."""
        with torch.autocast(embeddings.device.type, enabled=False):
            student = embeddings.float()
            if self.axes is not None:  # at right angles, so that the student's own cosines are the ones that it learns
                axes, triangle = torch.linalg.qr(self.axes)
                student = student @ (axes * triangle.diagonal().sign()).T
            teacher = functional.pad(taught.to(embeddings.device), (0, student.shape[1] - taught.shape[1]))
            return functional.cosine_similarity(student, teacher)


@MODELS.register_module()
class ShuffleEmbedder(PixelModel, BaseModel):
    """A model that gives images of one identity vectors with a high cosine.

    Args:
        backbone: The config of the backbone.
        size: The input's width and height, which the head's weights depend on.
        head: ``hidden`` and ``dimensions``.
        margin: The arguments of ``ArcMargin``, to learn from labels.
        distillation: The arguments of ``Distillation``, to learn from a teacher.
        data_preprocessor: As in MMEngine. By default, ``StackPixels``.
        init_cfg: As in MMEngine.
    """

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
        self.normalize = Normalize(backbone)
        self.backbone = MODELS.build({**backbone, "out_indices": (3,)})
        (channels,) = self.backbone.out_channels
        (stride,) = self.backbone.out_strides
        map_size = Size(*(math.ceil(side / stride) for side in size))
        self.head = Head(channels, map_size, **(head or {}))
        self.margin = ArcMargin(self.head.dimensions, **margin) if margin else None
        self.distillation = Distillation(self.head.dimensions, **distillation) if distillation else None

    def network(self, pixels: Tensor) -> Tensor:
        return self.head(self.backbone(self.normalize(pixels))[-1])

    def decoder(self) -> UnitVector:
        return UnitVector()

    def decoder_for(self, state: State) -> UnitVector:
        """Return a decoder with a digest of these weights, by which a gallery knows the model that made it."""
        keys = sorted(key for key in state if key.startswith(("backbone.", "head.")))
        digest = hashlib.sha256(b"".join(state[key].numpy(force=True).tobytes() for key in keys))
        return UnitVector(weights_digest=digest.hexdigest()[:32])

    def output_names(self) -> tuple[str, ...]:
        return ("embedding",)

    def loss(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        """Return the losses of a batch: that of its labels, and that of any teacher."""
        embeddings = self.network(pixels)
        losses = self.loss_of(embeddings, samples)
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
            return self._predict(inputs, data_samples)
        return self.network(inputs)

    def _predict(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Sequence[BaseDataElement]:
        """Give each sample its embedding; and with a teacher, the teacher's too, and the cosine between them."""
        sizes = [Size.of_shape(pixels.shape[2:])] * len(pixels)
        vectors = [result.vector for result in self.results(pixels, sizes)]
        for sample, vector in zip(samples, vectors, strict=True):
            sample.embedding = vector
        if self.distillation:
            embeddings = torch.stack([torch.from_numpy(vector) for vector in vectors]).to(pixels.device)
            taught = functional.normalize(self.distillation.teacher(pixels, samples))
            cosines = self.distillation(embeddings, taught)
            for sample, teacher_vector, cosine in zip(samples, taught, cosines, strict=True):
                sample.teacher_embedding = teacher_vector.numpy()
                sample.teacher_cosine = cosine.item()
        return samples

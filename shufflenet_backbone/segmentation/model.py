"""MMSeg's encoder-decoder, which here predicts labels without keeping the logits."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.structures import SegDataSample
from torch import Tensor

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Argmax

from ..tasks.pixel_model import Normalize, PixelModel


@MODELS.register_module()
class LiteSegmentor(PixelModel, EncoderDecoder):
    """A segmenter whose heads take their input widths from its backbone.

    Args:
        data_preprocessor: The config of what makes a batch of samples. By default it is ``StackPixels``.
        **options: The other arguments of MMSeg's ``EncoderDecoder``. The ``backbone`` must report ``out_channels``.
            The ``decode_head``, and any ``auxiliary_head``, is the config of a ``LiteHead`` without ``in_channels``.
    """

    def __init__(self, data_preprocessor: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(data_preprocessor=data_preprocessor or dict(type="StackPixels"), **options)
        self.normalize = Normalize(options["backbone"])

    def _with_in_channels(self, head: Mapping[str, Any]) -> dict[str, Any]:
        widths = [self.backbone.out_channels[index] for index in head["in_index"]]
        return dict(head, in_channels=widths)

    def _init_decode_head(self, decode_head: Mapping[str, Any]) -> None:
        super()._init_decode_head(self._with_in_channels(decode_head))

    def _init_auxiliary_head(self, auxiliary_head: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None) -> None:
        heads = [auxiliary_head] if isinstance(auxiliary_head, Mapping) else auxiliary_head
        if heads:
            super()._init_auxiliary_head([self._with_in_channels(head) for head in heads])

    def extract_feat(self, pixels: Tensor) -> list[Tensor]:
        return super().extract_feat(self.normalize(pixels))

    def scores(self, pixels: Tensor) -> Tensor:
        return self.decode_head(self.extract_feat(pixels))

    def network(self, pixels: Tensor) -> Tensor:
        logits = self.decode_head.upsample(self.scores(pixels), pixels.shape[2:])
        return logits.argmax(1).byte()

    def loss_of(self, scores: Tensor, samples: Sequence[SegDataSample]) -> dict[str, Tensor]:
        return self.decode_head.loss_by_feat(scores, samples)

    def decoder(self) -> Argmax:
        return Argmax(self.decode_head.align_corners)

    def output_names(self) -> tuple[str, ...]:
        return ("labels",)

    def predict(self, pixels: Tensor, samples: list[SegDataSample]) -> list[SegDataSample]:
        """Give each sample its labels as ``pred_sem_seg``, at the size of the original image, and return the samples.

        Args:
            pixels: A batch of 8-bit RGB images.
            samples: A data sample for each image.
        """
        tiled = samples[0].get("tiled")
        if tiled:
            tiling, resizing = tiled
            masks = self.tiled_results(pixels, tiling, resizing)
        else:
            original_sizes = [Size.of_shape(sample.ori_shape) for sample in samples]
            masks = self.results(pixels, original_sizes)
        for sample, mask in zip(samples, masks, strict=True):
            sample.pred_sem_seg = PixelData(data=torch.from_numpy(mask.labels)[None])
        return samples

"""One of our trained models as a peer's user would run it, with OpenCV and NumPy before and after the network."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from shufflenet_backbone import Predictor
from shufflenet_runtime.results import Decoder

from .peers import Peers, Runner

CROP_SHARE = 0.875  # of an image's shorter side, in a classifier's central crop
SCORE_THRESHOLD = 0.3
MEAN = (123.675, 116.28, 103.53)
STD = 57.6  # OpenCV takes one for all three colours


class FromFloats(torch.nn.Module):
    """One of our models as the peers take it, with normalised floats as its input and a flat tuple as its output.

    Args:
        model: A detector, a segmenter or a classifier.
        argmax: Whether a segmenter returns each pixel's class, and not its logits.
    """

    def __init__(self, model: torch.nn.Module, argmax: bool = True) -> None:
        super().__init__()
        self.model = model
        self.argmax = argmax

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        normalize = self.model.normalize
        self.model.normalize = torch.nn.Identity()
        try:
            if _is_segmenter(self.model):
                return (self._segment(images),)
            return tuple(tree_leaves(self.model.network(images)))
        finally:
            self.model.normalize = normalize

    def _segment(self, images: torch.Tensor) -> torch.Tensor:
        head = self.model.decode_head
        coarse_logits = head(self.model.extract_feat(images))
        logits = head.upsample(coarse_logits, images.shape[2:])
        return logits.argmax(1) if self.argmax else logits


def _is_segmenter(model: torch.nn.Module) -> bool:
    return hasattr(model, "decode_head")


def peer_runners(
    model: torch.nn.Module, example: torch.Tensor, folder: Path, threads: int, low_precision: bool = True
) -> dict[str, Runner]:
    """Return one of our models in each peer, by the peer's name.

    Args:
        model: A detector, a segmenter or a classifier.
        example: A batch of floats, which fixes the shape and calibrates INT8.
        folder: Where to write the peers' files.
        threads: How many threads each peer may use.
        low_precision: Whether to have INT8 and BF16 peers too.
    """
    # ncnn cannot take an argmax from pnnx, so there a segmenter's argmax is left to NumPy.
    with_argmax = FromFloats(model).eval()
    without_argmax = FromFloats(model, argmax=False).eval()
    peers = Peers.of_module(with_argmax, example, folder, low_precision, module_for_ncnn=without_argmax)
    runners = peers.runners(threads)
    if _is_segmenter(model):
        runners["ncnn FP32"] = partial(_then_argmax, runners["ncnn FP32"])
    return runners


def _then_argmax(run: Runner, images: np.ndarray) -> list[np.ndarray]:
    logits = run(images)[0]
    return [logits.argmax(1)]


class BoxDecoding(NamedTuple):
    """What it takes to turn a detector's outputs into boxes."""

    head: torch.nn.Module
    decoder: Decoder
    anchors: np.ndarray

    @classmethod
    def of(cls, detector: Predictor, input_size: tuple[int, int]) -> "BoxDecoding":
        """Return a detector's decoding for one size of input.

        Args:
            detector: A detector that runs in PyTorch.
            input_size: The height and width of the network's input.
        """
        head = detector.model.bbox_head
        logit_maps, _ = detector.model.network(torch.zeros(1, 3, *input_size))
        return cls(head, detector.spec.decoder, head.anchors_for(logit_maps).numpy())


def peer_job(
    run: Runner,
    task: str,
    input_size: tuple[int, int],
    decoding: BoxDecoding | None,
    file: str,
    read_flag: int = cv2.IMREAD_COLOR,
) -> np.ndarray:
    """Return an image file's boxes, its mask, or its five likeliest labels.

    Args:
        run: The network, in a peer.
        task: ``"detection"``, ``"segmentation"`` or ``"classification"``.
        input_size: The height and width of the network's input.
        decoding: A detector's decoding, or None for another task.
        file: The image's path.
        read_flag: How ``cv2.imread`` decodes it.
    """
    image = cv2.imread(file, read_flag)
    image_size = image.shape[:2]
    if task == "classification" and image_size != input_size:
        image = _central_crop(image)
    batch = cv2.dnn.blobFromImage(image, 1 / STD, input_size[::-1], MEAN, swapRB=True)
    outputs = run(batch)
    if decoding is not None:
        return _boxes(outputs, decoding, input_size, image_size)
    if task == "segmentation":
        return outputs[0].astype(np.uint8)
    return np.argsort(-outputs[0].ravel())[:5]


def _central_crop(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[:2]
    side = int(min(height, width) * CROP_SHARE)
    top = (height - side) // 2
    left = (width - side) // 2
    return image[top : top + side, left : left + side]


def _boxes(
    outputs: list[np.ndarray], decoding: BoxDecoding, input_size: tuple[int, int], image_size: tuple[int, int]
) -> np.ndarray:
    """Return the left, top, width and height of each box, from each level's logits and then each level's box codes."""
    head, decoder, anchors = decoding
    levels = len(outputs) // 2
    logits = _by_anchor(outputs[:levels], head.cls_out_channels)
    codes = _by_anchor(outputs[levels:], getattr(head, "code_size", 4))

    # Like ours, this decodes only the anchors that can pass the threshold. With a softmax, the last row is background.
    best_log_odds = logits[:-1].max(0) - logits[-1] if decoder.softmax else logits.max(0)
    (candidates,) = np.nonzero(best_log_odds > np.log(SCORE_THRESHOLD / (1 - SCORE_THRESHOLD)))
    odds = np.exp(logits[:, candidates])
    scores = (odds / odds.sum(0))[:-1] if decoder.softmax else odds / (1 + odds)
    labels, columns = np.nonzero(scores > SCORE_THRESHOLD)
    passed = candidates[columns]

    corners = decoder.shifted(anchors[passed], codes.T[passed]).reshape(-1, 2, 2)
    corners = corners * np.divide(image_size, input_size)[::-1]
    top_left = corners[:, 0]
    bottom_right = corners[:, 1]
    boxes = np.concatenate([top_left, bottom_right - top_left], 1)
    iou_threshold = head.test_cfg.nms.iou_threshold
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores[labels, columns], labels, SCORE_THRESHOLD, iou_threshold)
    return boxes[list(kept)]


def _by_anchor(level_maps: list[np.ndarray], values_per_anchor: int) -> np.ndarray:
    """Join the levels' maps into one array that has a column for each anchor."""
    columns = []
    for batch in level_maps:
        maps = batch[0]
        cells = maps[0].size
        values = maps.reshape(-1, values_per_anchor, cells)  # a cell's anchors x values x cells
        columns.append(values.transpose(1, 2, 0).reshape(values_per_anchor, -1))
    return np.concatenate(columns, 1)

"""The emitter for segmenters."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Mask
from shufflenet_runtime.tiles import masks as tiled_masks

from .emitter import Emitter

_FULL_WEIGHT_SHARE = 0.01  # a class that covers less of the pixels counts for less in the agreement


class MaskEmitter(Emitter[Mask]):
    """Writes ``Argmax``, which gives each pixel a label."""

    c_file = "mask.c"
    c_tiling_file = "tiled_masks.c"
    least_agreement: ClassVar = dict(fp32=0.98, fp16=0.95, int8=0.8)
    c_result = np.dtype("u1")
    c_capacity = "(size_t)width * height"
    c_printing = """\
    long pixels_of[256] = {0};
    for (ptrdiff_t i = 0; i < count; i++) pixels_of[results[i]]++;
    for (int c = 0; c < MODEL_CLASSES; c++) printf("%ld pixels of %s\\n", pixels_of[c], model_class_names[c]);"""

    def c_declarations(self) -> str:
        return (
            "/* model_predict gives the class of each of the image's pixels, row after row, and needs room for all.\n"
            "   model_run gives that of each of the input's. */\n"
            "typedef uint8_t model_result;"
        )

    def c_tiling_settings(self) -> dict[str, float]:
        return dict(VOTERS=tiled_masks.VOTERS, VOTERS_APART=tiled_masks.VOTERS_APART)

    def c_tiling_bytes(self, window: Size) -> int:
        return 2 * window.width * window.height

    def most_results(self) -> int:
        return self.job.size.width * self.job.size.height

    def from_c(self, results: np.ndarray) -> Mask:
        return Mask(results.reshape(self.job.size.height, self.job.size.width))

    def agreement(self, expected: Sequence[Mask], actual: Sequence[Mask]) -> float:
        """Return the classes' mean IoU, weighted so that a class with only a few stray pixels counts for little."""
        expected_labels = np.stack([mask.labels for mask in expected]).ravel()
        actual_labels = np.stack([mask.labels for mask in actual]).ravel()
        intersections = _pixels_by_class(expected_labels[expected_labels == actual_labels])
        unions = _pixels_by_class(expected_labels) + _pixels_by_class(actual_labels) - intersections
        weights = (unions / (_FULL_WEIGHT_SHARE * len(expected_labels))).clip(max=1)
        return float(np.average(intersections / unions.clip(1), weights=weights))


def _pixels_by_class(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels, minlength=256)

"""A label for each pixel."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Mask
from shufflenet_runtime.tiles import masks as tiled_masks

from .emitter import Emitter


class MaskEmitter(Emitter[Mask]):
    """For ``Argmax``."""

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

    def agreement(self, wanted: Sequence[Mask], found: Sequence[Mask]) -> float:
        """The mean IoU of the classes, in which one of a few stray pixels counts for little."""
        first, second = (np.stack([mask.labels for mask in side]).ravel() for side in (wanted, found))
        shared, *totals = (np.bincount(labels, minlength=256) for labels in (first[first == second], first, second))
        unions = totals[0] + totals[1] - shared
        return float(np.average(shared / unions.clip(1), weights=(unions / (0.01 * len(first))).clip(max=1)))

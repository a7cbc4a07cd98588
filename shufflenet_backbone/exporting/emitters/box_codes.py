"""The emitters for the two ways in which a detector codes a box relative to its anchor."""

import numpy as np

from shufflenet_runtime.results import BoxDeltas, BoxDistributions

from ..onnx_builder import Builder
from .boxes import BoxEmitter, c_initialiser


class DeltaEmitter(BoxEmitter):
    """Writes ``BoxDeltas``, where a box is a shift of its anchor's centre and a scaling of its sides."""

    decoder: BoxDeltas

    def c_coding(self) -> str:
        stds = c_initialiser(self.decoder.stds)
        means = c_initialiser(self.decoder.means)
        return (
            f"#define MODEL_LARGEST_LOG_SCALE {self.decoder.largest_log_scale:.9g}\n"
            f"static const float model_box_stds[4] = {stds}, model_box_means[4] = {means};"
        )

    def onnx_corners(self, builder: Builder, codes: str, centres: np.ndarray, sizes: np.ndarray) -> tuple[str, str]:
        op = builder.op
        deltas = op("Mul", codes, np.array(self.decoder.stds, float))
        if any(self.decoder.means):
            deltas = op("Add", deltas, np.array(self.decoder.means, float))
        shifts = builder.slice(deltas, 0, 2, axis=2)
        log_scales = builder.slice(deltas, 2, 4, axis=2)

        box_centres = op("Add", op("Mul", shifts, sizes), centres)
        limit = self.decoder.largest_log_scale
        scales = op("Exp", op("Clip", log_scales, -limit, limit))
        half_sizes = op("Mul", scales, sizes / 2)
        return op("Sub", box_centres, half_sizes), op("Add", box_centres, half_sizes)


class DistributionEmitter(BoxEmitter):
    """Writes ``BoxDistributions``, where each side's distance from the anchor's centre is a mean over bins."""

    decoder: BoxDistributions

    def c_coding(self) -> str:
        meaning = "logits of each side's distance from the anchor's centre, in anchor sides"
        return f"#define MODEL_BINS {self.decoder.bins} /* {meaning} */"

    def onnx_corners(self, builder: Builder, codes: str, centres: np.ndarray, sizes: np.ndarray) -> tuple[str, str]:
        op = builder.op
        bins = self.decoder.bins
        probabilities = op("Softmax", op("Reshape", codes, [0, -1, 4, bins]), axis=3)
        mean_bins = op("MatMul", probabilities, np.arange(bins, dtype=float)[:, None])
        distances = op("Reshape", mean_bins, [0, -1, 4])  # in anchor sides
        to_top_left = builder.slice(distances, 0, 2, axis=2)
        to_bottom_right = builder.slice(distances, 2, 4, axis=2)

        to_top_left = op("Mul", to_top_left, sizes)
        to_bottom_right = op("Mul", to_bottom_right, sizes)
        return op("Sub", centres, to_top_left), op("Add", centres, to_bottom_right)

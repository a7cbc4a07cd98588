"""What differs between the codings of a box."""

import numpy as np

from shufflenet_runtime.results import BoxDeltas, BoxDistributions

from ..onnx_graph import Builder
from .boxes import BoxEmitter, braced


class DeltaEmitter(BoxEmitter):
    """For ``BoxDeltas``."""

    decoder: BoxDeltas

    def c_coding(self) -> str:
        stds, means = braced(self.decoder.stds), braced(self.decoder.means)
        return (
            f"#define MODEL_LARGEST_LOG_SCALE {self.decoder.largest_log_scale:.9g}\n"
            f"static const float model_box_stds[4] = {stds}, model_box_means[4] = {means};"
        )

    def onnx_corners(self, builder: Builder, codes: str, centres: np.ndarray, sizes: np.ndarray) -> tuple[str, str]:
        op, decoder, limit = builder.op, self.decoder, self.decoder.largest_log_scale
        deltas = op("Mul", codes, np.array(decoder.stds, float))
        shifts, log_scales = _halves(
            builder, op("Add", deltas, np.array(decoder.means, float)) if any(decoder.means) else deltas
        )
        middles = op("Add", op("Mul", shifts, sizes), centres)
        halves = op("Mul", op("Exp", op("Clip", log_scales, -limit, limit)), sizes / 2)
        return op("Sub", middles, halves), op("Add", middles, halves)


class DistributionEmitter(BoxEmitter):
    """For ``BoxDistributions``."""

    decoder: BoxDistributions

    def c_coding(self) -> str:
        meaning = "logits of each side's distance from the anchor's centre, in anchor sides"
        return f"#define MODEL_BINS {self.decoder.bins} /* {meaning} */"

    def onnx_corners(self, builder: Builder, codes: str, centres: np.ndarray, sizes: np.ndarray) -> tuple[str, str]:
        op, bins = builder.op, self.decoder.bins
        chances = op("Softmax", op("Reshape", codes, [0, -1, 4, bins]), axis=3)
        distances = op("Reshape", op("MatMul", chances, np.arange(bins, dtype=float)[:, None]), [0, -1, 4])
        before, after = (op("Mul", half, sizes) for half in _halves(builder, distances))
        return op("Sub", centres, before), op("Add", centres, after)


def _halves(builder: Builder, fours: str) -> list[str]:
    return [builder.op("Slice", fours, [start], [start + 2], [2]) for start in (0, 2)]

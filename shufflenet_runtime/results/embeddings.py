"""A vector for an image, and how alike the vectors of two different identities can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry import Size
from ..images.inputs import ImageLike, as_rgb
from .decoder import Decoder
from .result import Result

_KNOWN_RATES = (1e-3, 1e-6)


class Embedding(NamedTuple):
    """An embedder's result. The dot product of two is their cosine, which is high for one identity."""

    vector: np.ndarray  # of length 1

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """The vector."""
        return {"embedding": [round(value, 5) for value in self.vector.tolist()]}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """The image as it is, since a vector has no place in it."""
        return as_rgb(image).copy()


class ImpostorTail(NamedTuple):
    """The cosines that one in a thousand, and one in a million, pairs of different identities exceed.

    Other rates follow from these, since the inverse hyperbolic tangent of a cosine is close to normal (Fisher's z).
    """

    threshold_1_in_1e3: float
    threshold_1_in_1e6: float

    @classmethod
    def through(cls, rates: np.ndarray, cosines: np.ndarray, doubt: float = 0) -> "ImpostorTail":
        """The line that fits these measurements, raised until it lies under none, and made steeper by ``doubt``."""
        deviations, heights = _deviations(rates.tolist()), fisher_z(cosines)
        slope = np.polyfit(deviations, heights, 1)[0]
        line = (heights - slope * deviations).max() + (1 + doubt) * slope * _deviations(_KNOWN_RATES)
        return cls(*np.tanh(line).tolist())

    def threshold(self, rate: float) -> float:
        """The cosine that this share of such pairs exceed."""
        first, second, wanted = _deviations([*_KNOWN_RATES, rate])
        low, high = fisher_z(np.array(self))
        return float(np.tanh(low + (high - low) * (wanted - first) / (second - first)))


@dataclass(frozen=True)
class UnitVector(Decoder):
    """For a vector of any length."""

    chosen_by_validation = ("impostor_tail",)

    weights_digest: str = ""  # a checkpoint and its exports share it, and vectors mean the same only if it is the same
    impostor_tail: Sequence[float] = ()  # an ``ImpostorTail``, if validation measured one

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Embedding:
        vector = outputs[0].ravel()
        return Embedding(vector / np.maximum(np.linalg.norm(vector), np.float32(1e-12)))


def vector_of(embedder: Callable[[np.ndarray], Result], image: np.ndarray) -> np.ndarray:
    """That of an RGB image."""
    result = embedder(image)
    assert isinstance(result, Embedding)
    return result.vector


def _deviations(rates: Sequence[float]) -> np.ndarray:
    from statistics import NormalDist  # slow to import, and only galleries need it

    return -np.array([NormalDist().inv_cdf(rate) for rate in rates])


def fisher_z(cosines: np.ndarray) -> np.ndarray:
    """Their inverse hyperbolic tangents."""
    return np.arctanh(cosines.astype(float).clip(-1 + 1e-9, 1 - 1e-9))

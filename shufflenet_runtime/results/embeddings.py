"""Defines an embedder's result, its decoder, and how alike the vectors of two different identities can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry import Size
from ..images.inputs import ImageLike, as_rgb
from .decoder import Decoder
from .result import Result

_STORED_RATES = (1e-3, 1e-6)  # those of ImpostorTail's two thresholds


class Embedding(NamedTuple):
    """An embedder's result. The dot product of two vectors is their cosine, which is high for one identity.

    Args:
        vector: The image's vector, scaled to a length of 1.
    """

    vector: np.ndarray

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Return the vector as plain data.

        Args:
            classes: Ignored, since an embedder has no classes.
        """
        return {"embedding": [round(value, 5) for value in self.vector.tolist()]}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """Return a plain RGB copy of the image, since a vector has no place in it.

        Args:
            image: The image that the model was given.
            classes: Ignored, since an embedder has no classes.
        """
        return as_rgb(image).copy()


class ImpostorTail(NamedTuple):
    """How high the cosines of impostors go. An impostor pair is two images of different identities.

    The inverse hyperbolic tangent of a cosine, Fisher's z, is close to normal. So a threshold's z is a straight line in
    its rate's normal deviate, and two thresholds give those for all other rates.

    Args:
        threshold_1_in_1e3: The cosine that one in a thousand impostor pairs exceeds.
        threshold_1_in_1e6: The cosine that one in a million exceeds.
    """

    threshold_1_in_1e3: float
    threshold_1_in_1e6: float

    @classmethod
    def through(cls, rates: np.ndarray, cosines: np.ndarray, doubt: float = 0) -> "ImpostorTail":
        """Fit the line to measured thresholds, and raise it until none of them lies above it.

        Args:
            rates: Some shares of the impostor pairs.
            cosines: The cosine that each of those shares exceeded.
            doubt: The share by which to make the line steeper, and so stricter at low rates.
        """
        deviates = _normal_deviates(rates.tolist())
        measured_z = fisher_z(cosines)
        slope = np.polyfit(deviates, measured_z, 1)[0]
        intercept = (measured_z - slope * deviates).max()
        stored_z = intercept + (1 + doubt) * slope * _normal_deviates(_STORED_RATES)
        return cls(*np.tanh(stored_z).tolist())

    def threshold(self, rate: float) -> float:
        """Return the cosine that a share of the impostor pairs exceed.

        Args:
            rate: That share, which is the false-accept rate of one comparison.
        """
        low_deviate, high_deviate, deviate = _normal_deviates([*_STORED_RATES, rate])
        low_z, high_z = fisher_z(np.array(self))
        z = low_z + (high_z - low_z) * (deviate - low_deviate) / (high_deviate - low_deviate)
        return float(np.tanh(z))


@dataclass(frozen=True)
class UnitVector(Decoder):
    """Makes an ``Embedding`` from a vector of any length.

    Args:
        weights_digest: A digest that a checkpoint shares with its exports. Vectors can be compared only if it is equal.
        impostor_tail: The two thresholds of an ``ImpostorTail``, or nothing if validation measured none.
    """

    chosen_by_validation = ("impostor_tail",)

    weights_digest: str = ""
    impostor_tail: Sequence[float] = ()

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Embedding:
        vector = outputs[0].ravel()
        length = np.maximum(np.linalg.norm(vector), np.float32(1e-12))
        return Embedding(vector / length)


def vector_of(embedder: Callable[[np.ndarray], Result], image: np.ndarray) -> np.ndarray:
    """Return an image's unit vector.

    Args:
        embedder: A model whose results are ``Embedding``.
        image: The image, as height x width x RGB.
    """
    result = embedder(image)
    assert isinstance(result, Embedding)
    return result.vector


def fisher_z(cosines: np.ndarray) -> np.ndarray:
    """Return the inverse hyperbolic tangents of the cosines, kept finite at 1 and -1."""
    return np.arctanh(cosines.astype(float).clip(-1 + 1e-9, 1 - 1e-9))


def _normal_deviates(rates: Sequence[float]) -> np.ndarray:
    """Return, for each rate, the value that a standard normal variable exceeds at that rate."""
    from statistics import NormalDist  # slow to import, and only galleries need it

    return -np.array([NormalDist().inv_cdf(rate) for rate in rates])

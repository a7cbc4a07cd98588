"""From an image to a result: read, prepare, execute, decode."""

from collections.abc import Sequence
from numbers import Real
from typing import overload

import numpy as np

from .errors import InputError
from .geometry import Size
from .inputs import ImageLike, Picture, as_picture, as_rgb
from .resizing import Resizing
from .results import Result
from .spec import ModelSpec


class Executor:
    """Runs a network. Any number of threads may call it at once."""

    takes_any_size = False

    def prepare(self, rgb: np.ndarray, resizing: Resizing) -> np.ndarray:
        """The network's input for an image."""
        return resizing(rgb)

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        """The outputs for one height x width x RGB input. Only a network that decodes boxes needs the threshold."""
        raise NotImplementedError


class Pipeline:
    """Call it with an image, or with a list of them.

    An image is a path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA. Threads may share it.
    """

    def __init__(self, spec: ModelSpec, executor: Executor, score_threshold: float | None = None) -> None:
        self.spec, self.executor, self.score_threshold = spec, executor, checked_threshold(score_threshold)

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        return list(self.spec.classes)

    @overload
    def __call__(self, image: ImageLike, score_threshold: float | None = None) -> Result: ...

    @overload
    def __call__(self, image: list[ImageLike], score_threshold: float | None = None) -> list[Result]: ...

    def __call__(
        self, image: ImageLike | list[ImageLike], score_threshold: float | None = None
    ) -> Result | list[Result]:
        threshold = self.score_threshold if score_threshold is None else checked_threshold(score_threshold)
        if isinstance(image, list | tuple):
            return [self._result(self.read(each), threshold) for each in image]
        return self._result(self.read(image), threshold)

    def on_bgr(self, frame: np.ndarray, score_threshold: float | None = None) -> Result:
        """For a frame from OpenCV."""
        if not isinstance(frame, np.ndarray):
            raise InputError(f"a frame must be one array; got {type(frame).__name__}")
        return self(as_rgb(frame, self.spec.levels, from_bgr=True), score_threshold)

    def read(self, image: ImageLike, page: int | None = None) -> Picture:
        """The image in as much detail as the model needs. A call takes this too."""
        return as_picture(image, self.spec.levels, self.spec.resizing.halves_to, page)

    def _result(self, picture: Picture, threshold: float | None) -> Result:
        pixels = self.executor.prepare(picture.rgb, self.spec.resizing)
        decoder = self.spec.decoder if threshold is None else self.spec.decoder.with_threshold(threshold)
        return decoder(self.executor.run(pixels, threshold), Size.of_shape(pixels.shape), picture.size)


def checked_threshold(threshold: float | None) -> float | None:
    """The same, unless it is out of range."""
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise InputError(f"the score threshold must be from 0 to 1; got {threshold!r}")
    return threshold

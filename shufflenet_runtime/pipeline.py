"""From an image to a result: read, prepare, execute, decode."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from numbers import Real
from typing import TYPE_CHECKING, overload

import numpy as np

from .errors import FileError, InputError
from .geometry import Size
from .images.inputs import ImageLike, Picture, as_picture, as_rgb
from .images.resizing import Resizing
from .optional import installed
from .results.result import Result
from .spec import ModelSpec
from .video.sources import VideoSource

if TYPE_CHECKING:
    from .video.reading import Frame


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
        self.spec = spec
        self.executor = executor
        self.score_threshold = checked_threshold(score_threshold)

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
        return self(self._rgb_of(frame), score_threshold)

    def stream(
        self,
        source: VideoSource,
        score_threshold: float | None = None,
        first_frame: int = 0,
        on_damage: Callable[[FileError], None] | None = None,
    ) -> Generator[tuple["Frame", Result], None, None]:
        """Yield each frame of a video with its result. A live source drops the frames that the caller is too slow for.

        Args:
            source: A file, a camera's number or a URL.
            score_threshold: As for a call.
            first_frame: The number of the frame to start at.
            on_damage: Is told at the end which of a file's frames could not be decoded. By default, that is a warning.
        """
        if not installed("av"):
            raise InputError("video needs PyAV: pip install av")
        from .video.reading import frames

        result_of = self._watcher(score_threshold)
        with closing(frames(source, first_frame, on_damage)) as decoded:
            for frame in decoded:
                yield frame, result_of(Picture(frame.rgb, Size.of_shape(frame.rgb.shape)), frame.time)

    def _rgb_of(self, frame: np.ndarray) -> np.ndarray:
        if not isinstance(frame, np.ndarray):
            raise InputError(f"a frame must be one array; got {type(frame).__name__}")
        return as_rgb(frame, self.spec.levels, from_bgr=True)

    def _watcher(self, score_threshold: float | None) -> Callable[[Picture, float], Result]:
        """A function from each frame of one video, and its time, to its result."""
        return lambda picture, time: self(picture, score_threshold)

    def read(self, image: ImageLike, page: int | None = None) -> Picture:
        """The image in as much detail as the model needs. A call takes this too."""
        return as_picture(image, self.spec.levels, None if self.spec.tiling else self.spec.resizing.halves_to, page)

    def _result(self, picture: Picture, threshold: float | None) -> Result:
        if self.spec.tiling:
            return self.spec.tiling(
                picture.rgb, lambda rgb: self._one_pass(Picture(rgb, Size.of_shape(rgb.shape)), threshold)
            )
        return self._one_pass(picture, threshold)

    def _one_pass(self, picture: Picture, threshold: float | None) -> Result:
        pixels = self.executor.prepare(picture.rgb, self.spec.resizing)
        decoder = self.spec.decoder if threshold is None else self.spec.decoder.with_threshold(threshold)
        outputs = self.executor.run(pixels, threshold)
        if part := self.spec.resizing.part_filled(Size.of_shape(picture.rgb.shape)):
            return decoder.without_padding(outputs, Size.of_shape(pixels.shape), part, picture.size)
        return decoder(outputs, Size.of_shape(pixels.shape), picture.size)


def checked_threshold(threshold: float | None) -> float | None:
    """Return the threshold, unless it is out of range."""
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise InputError(f"the score threshold must be from 0 to 1; got {threshold!r}")
    return threshold

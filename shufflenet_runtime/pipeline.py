"""Takes an image to a result in four steps: read, prepare, execute, decode."""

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


# Gives the result for each frame of one video, from the frame and its time in seconds.
FramePredictor = Callable[[Picture, float], Result]


class Executor:
    """Runs a network. Any number of threads may call it at once."""

    takes_any_size = False

    def prepare(self, rgb: np.ndarray, resizing: Resizing) -> np.ndarray:
        """Return the network's input for an image.

        Args:
            rgb: The image, as height x width x RGB.
            resizing: How the model fits an image to its input.
        """
        return resizing(rgb)

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        """Return the network's outputs for one input.

        Args:
            pixels: The input, as height x width x RGB.
            score_threshold: The caller's threshold, if there is one. Only a network that decodes boxes needs it.
        """
        raise NotImplementedError


class Pipeline:
    """The steps around a network. Call it with an image, or with a list of them. Threads may share it.

    Args:
        spec: What the model takes and gives.
        executor: What runs its network.
        score_threshold: Leave out boxes that score less. By default, the threshold of the spec's decoder.
    """

    def __init__(self, spec: ModelSpec, executor: Executor, score_threshold: float | None = None) -> None:
        self.spec = spec
        self.executor = executor
        self.score_threshold = checked_threshold(score_threshold)

    @property
    def classes(self) -> list[str]:
        """The names of the classes, which a result's labels index."""
        return list(self.spec.classes)

    @overload
    def __call__(self, image: ImageLike, score_threshold: float | None = None) -> Result: ...

    @overload
    def __call__(self, image: list[ImageLike], score_threshold: float | None = None) -> list[Result]: ...

    def __call__(
        self, image: ImageLike | list[ImageLike], score_threshold: float | None = None
    ) -> Result | list[Result]:
        """Return the result for an image, or a list of results for a list of images.

        Args:
            image: A path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA; or a list of those.
            score_threshold: Leave out boxes that score less, in this call only. By default, the model's threshold.
        """
        threshold = self.score_threshold if score_threshold is None else checked_threshold(score_threshold)
        if isinstance(image, list | tuple):
            return [self._predict(self.read(one_image), threshold) for one_image in image]
        return self._predict(self.read(image), threshold)

    def on_bgr(self, frame: np.ndarray, score_threshold: float | None = None) -> Result:
        """Return the result for a frame from OpenCV.

        Args:
            frame: An array of height x width x BGR.
            score_threshold: Leave out boxes that score less, in this call only. By default, the model's threshold.
        """
        return self(self._bgr_to_rgb(frame), score_threshold)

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
            score_threshold: Leave out boxes that score less, in this video only. By default, the model's threshold.
            first_frame: The number of the frame to start at, counted from 0.
            on_damage: A function that is called at the end of a file, with an error that lists the frames that could
                not be decoded. By default, that error becomes a warning.
        """
        if not installed("av"):
            raise InputError("video needs PyAV: pip install av")
        from .video.reading import frames

        predict_frame = self._new_frame_predictor(score_threshold)
        with closing(frames(source, first_frame, on_damage)) as decoded:
            for frame in decoded:
                yield frame, predict_frame(Picture.of_rgb(frame.rgb), frame.time)

    def read(self, image: ImageLike, page: int | None = None) -> Picture:
        """Read an image in as much detail as the model needs. The model can then be called with what this returns.

        Args:
            image: A path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA.
            page: The page of a TIFF stack or the frame of an animation, counted from 0.
        """
        halves_to = None if self.spec.tiling else self.spec.resizing.halves_to  # tiles need every pixel
        return as_picture(image, self.spec.levels, halves_to, page)

    def _bgr_to_rgb(self, frame: np.ndarray) -> np.ndarray:
        if not isinstance(frame, np.ndarray):
            raise InputError(f"a frame must be one array; got {type(frame).__name__}")
        return as_rgb(frame, self.spec.levels, from_bgr=True)

    def _new_frame_predictor(self, score_threshold: float | None) -> FramePredictor:
        """Return the function for the frames of one video. A subclass's may remember the earlier frames."""
        return lambda picture, time: self(picture, score_threshold)

    def _predict(self, picture: Picture, threshold: float | None) -> Result:
        if self.spec.tiling is None:
            return self._predict_in_one_pass(picture, threshold)

        def predict_window(rgb: np.ndarray) -> Result:
            return self._predict_in_one_pass(Picture.of_rgb(rgb), threshold)

        return self.spec.tiling(picture.rgb, predict_window)

    def _predict_in_one_pass(self, picture: Picture, threshold: float | None) -> Result:
        pixels = self.executor.prepare(picture.rgb, self.spec.resizing)
        outputs = self.executor.run(pixels, threshold)

        decoder = self.spec.decoder
        if threshold is not None:
            decoder = decoder.with_threshold(threshold)
        input_size = Size.of_shape(pixels.shape)
        unpadded_part = self.spec.resizing.part_filled(Size.of_shape(picture.rgb.shape))
        if unpadded_part is None:
            return decoder(outputs, input_size, picture.size)
        return decoder.without_padding(outputs, input_size, unpadded_part, picture.size)


def checked_threshold(threshold: float | None) -> float | None:
    """Return the score threshold as it is. Raise ``InputError`` if it is neither None nor a number from 0 to 1."""
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise InputError(f"the score threshold must be from 0 to 1; got {threshold!r}")
    return threshold

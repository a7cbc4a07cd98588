"""From a photo to names: find the faces, align them, embed them, and match them with a gallery."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..cores import usable_cores
from ..errors import FileError, InputError, local_path
from ..images.drawing import caption, legible, text_size
from ..images.inputs import ImageLike, Picture, as_picture, as_rgb
from ..images.resizing import FixedSize
from ..pipeline import Pipeline
from ..results.embeddings import ImpostorTail, UnitVector, vector_of
from .finding import READ_AT_LEAST, FaceFinder
from .gallery import Gallery, plain_name
from .quality import TO_ENROL, TO_NAME, Standard, assess
from .visits import Visit, Visits

USUAL_FALSE_ACCEPT_RATE = 1e-3
_KNOWN, _UNKNOWN = (40, 160, 70), (210, 50, 40)


class Matches(NamedTuple):
    """A recogniser's result: an entry for each face, or a single one for the whole image."""

    boxes: np.ndarray  # x1, y1, x2, y2, in the upright image's pixels
    names: list[str | None]  # None for unknown
    cosines: np.ndarray  # with the nearest enrolled photo, near enough or not. NaN for a poor face

    def _rows(self) -> list[tuple[list[float], str | None, float]]:
        return list(zip(self.boxes.tolist(), self.names, self.cosines.tolist(), strict=True))

    def to_json(self, classes: Sequence[str] = ()) -> dict[str, object]:
        """Each one's name, cosine and corners."""
        return {
            "matches": [
                dict(
                    name=name,
                    cosine=None if math.isnan(cosine) else round(cosine, 4),
                    box=[round(edge, 1) for edge in box],
                )
                for box, name, cosine in self._rows()
            ]
        }

    def draw(self, image: ImageLike, classes: Sequence[str] = ()) -> np.ndarray:
        """The image with the known in green and the unknown in red."""
        picture = Image.fromarray(as_rgb(image))
        for box, name, cosine in self._rows():
            colour = _KNOWN if name else _UNKNOWN
            ImageDraw.Draw(picture).rectangle(box, outline=colour, width=text_size(picture) // 5)
            if name:
                text = f"{legible(name, 'enrolled')} {cosine:.2f}"
            else:
                text = "unclear" if math.isnan(cosine) else "unknown"
            caption(picture, (box[0], box[3]), text, colour)
        return np.array(picture)


class _Look(NamedTuple):
    """A face, or a whole image. It has either a vector or a fault."""

    box: np.ndarray
    vector: np.ndarray | None
    fault: str | None = None


class Recogniser(Pipeline):
    """Call it as you would its model. It gives ``Matches``.

    Args:
        embedder: A ``Model`` or a ``Predictor``.
        gallery: One that the same weights made, or its file. Changes to the file take effect at the next call.
        false_accept_rate: The chance that a stranger gets any name, however many are enrolled: in one photo, or at
            any time during one visit in a video.
        threads: For finding faces. By default, one for each core.
    """

    def __init__(
        self,
        embedder: Pipeline,
        gallery: Gallery | str | Path,
        false_accept_rate: float = USUAL_FALSE_ACCEPT_RATE,
        threads: int | None = None,
    ) -> None:
        if not isinstance(embedder, Pipeline):
            raise InputError(f"the embedder must be a Model or a Predictor; got {type(embedder).__name__}")
        super().__init__(embedder.spec, embedder.executor)
        if not 1e-9 <= false_accept_rate <= 0.5:
            raise InputError(f"the false-accept rate must be from 1e-9 to 0.5; got {false_accept_rate!r}")
        decoder = _decoder_of(embedder)
        self.gallery: Gallery = gallery if isinstance(gallery, Gallery) else Gallery.read(gallery)
        if self.gallery.weights_digest != decoder.weights_digest:
            source = "the gallery" if isinstance(gallery, Gallery) else gallery
            raise FileError(source, "was made by another model, whose vectors mean nothing to this one; enrol again")
        self._embedder, self._rate, detector = embedder, float(false_accept_rate), self.gallery.face_detector
        self._tail = ImpostorTail(*decoder.impostor_tail)
        self._finder = FaceFinder(detector, threads or usable_cores()) if detector else None
        self._cameras = threading.local()  # each thread that calls on_frame is taken to have a camera of its own

    @staticmethod
    def new_gallery(embedder: Pipeline, face_detector: str | Path | None) -> Gallery:
        """An empty one, for the faces that this YuNet file finds. With None, it is for whole images."""
        content = local_path(face_detector).read_bytes() if face_detector else b""
        return Gallery(_decoder_of(embedder).weights_digest, content)

    @property
    def threshold(self) -> float:
        """The cosine that names a face in a photo. It rises with the gallery: each entry is a chance for a stranger."""
        return self._tail.threshold(self._rate / max(len(self.gallery.names), 1))

    def enrol(self, photos: Iterable[tuple[str, ImageLike]]) -> None:
        """Add each name's photo to ``gallery``. Unless each has exactly one clear face, raise and add none."""
        names, vectors = [], []
        for name, photo in photos:
            names.append(plain_name(name))
            source = os.fspath(photo) if isinstance(photo, str | os.PathLike) else f"a photo of {name!r}"
            looks = self._looks_at(self.read(photo), TO_ENROL)
            if len(looks) != 1:
                raise FileError(source, f"has {len(looks) or 'no'} faces, and enrolling needs exactly one")
            if looks[0].vector is None:
                raise FileError(source, f"its face {looks[0].fault}, so strangers would match it; take another photo")
            vectors.append(looks[0].vector)
        self.gallery.add(names, vectors)

    def on_frame(self, frame: ImageLike) -> Matches:
        """Name the faces in a camera's next frame. Unlike a plain call, this counts a stranger's frames as one try."""
        if not hasattr(self._cameras, "watcher"):
            self._cameras.watcher = self._watcher(None)
        return self._cameras.watcher(self.read(frame), time.monotonic())

    def on_bgr(self, frame: np.ndarray, score_threshold: float | None = None) -> Matches:
        """``on_frame``, for a frame from OpenCV."""
        return self.on_frame(self._rgb_of(frame))

    def read(self, image: ImageLike, page: int | None = None) -> Picture:
        return as_picture(image, self.spec.levels, READ_AT_LEAST, page) if self._finder else super().read(image, page)

    def _watcher(self, score_threshold: float | None) -> Callable[[Picture, float], Matches]:
        visits = Visits(self._tail)

        def watch(picture: Picture, time: float) -> Matches:
            looks = self._looks_at(picture, TO_NAME)
            boxes = np.array([look.box for look in looks if look.vector is not None])
            vectors = [look.vector for look in looks if look.vector is not None]
            return self._matches(looks, visits.see(boxes, vectors, time))

        return watch

    def _result(self, picture: Picture, threshold: float | None) -> Matches:
        return self._matches(self._looks_at(picture, TO_NAME), visits=[])

    def _looks_at(self, picture: Picture, standard: Standard) -> list[_Look]:
        if self._finder is None:
            return [_Look(np.array([0.0, 0, *picture.size]), vector_of(self._embedder, picture.rgb))]
        assert isinstance(self.spec.resizing, FixedSize)
        looks = []
        for face in self._finder(picture, self.spec.resizing.size):
            crop, fault = assess(face, standard)
            vector = None if fault else vector_of(self._embedder, crop)
            looks.append(_Look(face.box, vector, fault))
        return looks

    def _matches(self, looks: list[_Look], visits: list[Visit]) -> Matches:
        """In a video, ``visits`` has that of each look with a vector."""
        enrolled, vectors = self.gallery.latest_entries()
        names: list[str | None] = [None] * len(looks)
        best = np.array([np.nan if look.vector is None else 0 for look in looks], float)
        clear = [(number, look.vector) for number, look in enumerate(looks) if look.vector is not None]
        for (number, vector), visit in zip_longest(clear, visits) if enrolled else ():
            cosines = np.einsum("ij,j->i", vectors, vector)  # BLAS's threads would keep spinning
            row = cosines.argmax()
            best[number] = cosines[row]
            if self._is_a_match(cosines[row], vectors[row], visit, self._rate / len(enrolled)):
                names[number] = enrolled[row]
        return Matches(np.array([look.box for look in looks]).reshape(-1, 4), names, best)

    def _is_a_match(self, cosine: float, entry: np.ndarray, visit: Visit | None, rate: float) -> bool:
        """``rate`` is the entry's share of the false-accept rate."""
        if not cosine > self._tail.threshold(rate):
            return False
        if visit is None:
            return True
        passes_on_average = visit.mean @ entry > self._tail.threshold(rate * visit.share_for_the_mean)
        return passes_on_average or cosine > self._tail.threshold(rate * visit.share_for_this_look)


def _decoder_of(embedder: Pipeline) -> UnitVector:
    if not isinstance(decoder := embedder.spec.decoder, UnitVector):
        raise InputError(f"a gallery needs an embedding model, and this one is for {embedder.spec.task}")
    if len(decoder.impostor_tail) != len(ImpostorTail._fields):
        needed = "at least 150 images of 20 identities"
        raise InputError(f"the model has no thresholds; use the best.pth of a run that validated on {needed}")
    return decoder

"""From a photo to names: find the faces, align them, embed them, and match them with a gallery."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from .cores import usable_cores
from .drawing import caption, legible, text_size
from .embeddings import ImpostorTail, UnitVector, vector_of
from .errors import FileError, InputError
from .faces import FaceFinder, aligned
from .gallery import Gallery, plain_name
from .geometry import Size
from .inputs import ImageLike, Picture, as_picture, as_rgb
from .pipeline import Pipeline
from .resizing import FixedSize

USUAL_FALSE_ACCEPT_RATE = 1e-3
READ_AT_LEAST = Size(720, 720)  # a larger JPEG is decoded at a reduced scale
_KNOWN, _UNKNOWN = (40, 160, 70), (210, 50, 40)


class Matches(NamedTuple):
    """A recogniser's result: an entry for each face, or a single one for the whole image."""

    boxes: np.ndarray  # x1, y1, x2, y2, in the upright image's pixels
    names: list[str | None]  # None for unknown
    cosines: np.ndarray  # with the nearest enrolled photo, whether or not that is near enough

    def _rows(self) -> list[tuple[list[float], str | None, float]]:
        return list(zip(self.boxes.tolist(), self.names, self.cosines.tolist(), strict=True))

    def to_json(self, classes: Sequence[str] = ()) -> dict[str, object]:
        """Each one's name, cosine and corners."""
        return {
            "matches": [
                dict(name=name, cosine=round(cosine, 4), box=[round(edge, 1) for edge in box])
                for box, name, cosine in self._rows()
            ]
        }

    def draw(self, image: ImageLike, classes: Sequence[str] = ()) -> np.ndarray:
        """The image with the known in green and the unknown in red."""
        picture = Image.fromarray(as_rgb(image))
        for box, name, cosine in self._rows():
            colour = _KNOWN if name else _UNKNOWN
            ImageDraw.Draw(picture).rectangle(box, outline=colour, width=text_size(picture) // 5)
            caption(
                picture, (box[0], box[3]), f"{legible(name, 'enrolled')} {cosine:.2f}" if name else "unknown", colour
            )
        return np.array(picture)


class Recogniser(Pipeline):
    """Call it as you would its model. It gives ``Matches``.

    Args:
        embedder: A ``Model`` or a ``Predictor``.
        gallery: One that the same weights made, or its file.
        false_accept_rate: The chance that one look at a stranger gives any name, however many are enrolled.
        threads: For finding faces. By default, one for each core.
    """

    def __init__(
        self,
        embedder: Pipeline,
        gallery: Gallery | str | Path,
        false_accept_rate: float = USUAL_FALSE_ACCEPT_RATE,
        threads: int | None = None,
    ) -> None:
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

    @staticmethod
    def new_gallery(embedder: Pipeline, face_detector: str | Path | None) -> Gallery:
        """An empty one, for the faces that this YuNet file finds. With None, it is for whole images."""
        return Gallery(_decoder_of(embedder).weights_digest, Path(face_detector).read_bytes() if face_detector else b"")

    @property
    def threshold(self) -> float:
        """The cosine that gives a name. It rises with the gallery, since each photo is a chance for a stranger."""
        return self._tail.threshold(self._rate / max(len(self.gallery.names), 1))

    def enrol(self, photos: Iterable[tuple[str, ImageLike]]) -> None:
        """Add each name's photo to ``gallery``. If any has no face, or has several, raise and add none."""
        names, vectors = [], []
        for name, photo in photos:
            names.append(plain_name(name))
            if len(crops := self._crops(self.read(photo))[1]) != 1:
                source = os.fspath(photo) if isinstance(photo, str | os.PathLike) else f"a photo of {name!r}"
                raise FileError(source, f"has {len(crops) or 'no'} faces, and enrolling needs exactly one")
            vectors.append(vector_of(self._embedder, crops[0]))
        self.gallery.add(names, vectors)

    def read(self, image: ImageLike, page: int | None = None) -> Picture:
        return as_picture(image, self.spec.levels, READ_AT_LEAST, page) if self._finder else super().read(image, page)

    def _crops(self, picture: Picture) -> tuple[np.ndarray, list[np.ndarray]]:
        if self._finder is None:
            return np.array([[0.0, 0, *picture.size]]), [picture.rgb]
        assert isinstance(self.spec.resizing, FixedSize)
        boxes, landmarks = self._finder(image := Image.fromarray(picture.rgb))
        boxes = (boxes * np.tile(np.divide(picture.size, image.size), 2)).clip(0, np.tile(picture.size, 2))
        return boxes, [aligned(image, points, self.spec.resizing.size) for points in landmarks]

    def _result(self, picture: Picture, threshold: float | None) -> Matches:
        (boxes, crops), enrolled, vectors = self._crops(picture), self.gallery.names, self.gallery.vectors
        if not (enrolled and crops):
            return Matches(boxes, [None] * len(crops), np.zeros(len(crops)))
        least, names, best = self.threshold, [], []
        for crop in crops:
            cosines = np.einsum(
                "ij,j->i", vectors, vector_of(self._embedder, crop)
            )  # BLAS's threads would keep spinning
            best.append(cosines[row := cosines.argmax()])
            names.append(enrolled[row] if cosines[row] > least else None)
        return Matches(boxes, names, np.array(best))


def _decoder_of(embedder: Pipeline) -> UnitVector:
    if not isinstance(decoder := embedder.spec.decoder, UnitVector):
        raise InputError(f"a gallery needs an embedding model, and this one is for {embedder.spec.task}")
    if len(decoder.impostor_tail) != len(ImpostorTail._fields):
        raise InputError("the model has no thresholds; use a run's best.pth, with at least 20 images to validate on")
    return decoder

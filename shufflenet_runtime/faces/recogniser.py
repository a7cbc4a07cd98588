"""Takes a photo to names: it finds the faces, aligns them, embeds them, and matches them with a gallery."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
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
_GREEN = (40, 160, 70)
_RED = (210, 50, 40)


class Matches(NamedTuple):
    """A recogniser's result: a row for each face, or a single row if whole images are compared.

    Args:
        boxes: The corners x1, y1, x2, y2, in the upright image's pixels.
        names: The name of each face, or None for a stranger or a poor face.
        cosines: Each face's cosine with the nearest enrolled photo, near enough or not. It is NaN for a poor face.
    """

    boxes: np.ndarray
    names: list[str | None]
    cosines: np.ndarray

    def to_json(self, classes: Sequence[str] = ()) -> dict[str, object]:
        """Return each face's name, cosine and corners, as plain data.

        Args:
            classes: Ignored, since the names come from the gallery.
        """
        records = []
        for box, name, cosine in self._rows():
            stored_cosine = None if math.isnan(cosine) else round(cosine, 4)
            records.append(dict(name=name, cosine=stored_cosine, box=[round(edge, 1) for edge in box]))
        return {"matches": records}

    def draw(self, image: ImageLike, classes: Sequence[str] = ()) -> np.ndarray:
        """Return an RGB copy of the image, with the named faces boxed in green and the others in red.

        Args:
            image: The image that the recogniser was given.
            classes: Ignored, since the names come from the gallery.
        """
        picture = Image.fromarray(as_rgb(image))
        pen = ImageDraw.Draw(picture)
        line_width = text_size(picture) // 5
        for box, name, cosine in self._rows():
            colour = _GREEN if name else _RED
            pen.rectangle(box, outline=colour, width=line_width)
            if name:
                text = f"{legible(name, 'enrolled')} {cosine:.2f}"
            elif math.isnan(cosine):
                text = "unclear"
            else:
                text = "unknown"
            left, _, _, bottom = box
            caption(picture, (left, bottom), text, colour)
        return np.array(picture)

    def _rows(self) -> list[tuple[list[float], str | None, float]]:
        return list(zip(self.boxes.tolist(), self.names, self.cosines.tolist(), strict=True))


class _Look(NamedTuple):
    """One sight of a face, or of a whole image. It has either a vector or a fault."""

    box: np.ndarray
    vector: np.ndarray | None
    fault: str | None = None


class Recogniser(Pipeline):
    """Names the faces in images from a gallery. Call it as you would its model, and it gives ``Matches``.

    Args:
        embedder: An embedding model, as a ``Model`` or a ``Predictor``.
        gallery: A gallery that the same weights made, or its file. Changes to the file take effect at the next call.
        false_accept_rate: The chance that a stranger gets any name, however many are enrolled: in one photo, or at
            any time during one visit in a video.
        threads: The number of threads that find faces. By default, one for each core.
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
        self._embedder = embedder
        self._false_accept_rate = float(false_accept_rate)
        self._tail = ImpostorTail(*decoder.impostor_tail)
        self._finder: FaceFinder | None = None
        if self.gallery.face_detector:
            self._finder = FaceFinder(self.gallery.face_detector, threads or usable_cores())
        self._camera = threading.local()  # each thread that calls on_frame is taken to have a camera of its own

    @staticmethod
    def new_gallery(embedder: Pipeline, face_detector: str | Path | None) -> Gallery:
        """Return an empty gallery.

        Args:
            embedder: The embedding model that will use it, as a ``Model`` or a ``Predictor``.
            face_detector: YuNet's ONNX file, which the gallery keeps a copy of. With None, whole images are compared.
        """
        content = local_path(face_detector).read_bytes() if face_detector else b""
        return Gallery(_decoder_of(embedder).weights_digest, content)

    @property
    def threshold(self) -> float:
        """The cosine that names a face in a photo. It rises with the gallery: each entry is a chance for a stranger."""
        entry_count = max(len(self.gallery.names), 1)
        return self._tail.threshold(self._false_accept_rate / entry_count)

    def enrol(self, photos: Iterable[tuple[str, ImageLike]]) -> None:
        """Add photos to ``gallery``, whose ``write`` then saves them. Unless each has one clear face, add none.

        Args:
            photos: Pairs of a name and a photo. A name may have several photos.
        """
        names = []
        vectors = []
        for name, photo in photos:
            names.append(plain_name(name))
            source = os.fspath(photo) if isinstance(photo, str | os.PathLike) else f"a photo of {name!r}"
            looks = self._looks_at(self.read(photo), TO_ENROL)
            if len(looks) != 1:
                raise FileError(source, f"has {len(looks) or 'no'} faces, and enrolling needs exactly one")
            (look,) = looks
            if look.vector is None:
                raise FileError(source, f"its face {look.fault}, so strangers would match it; take another photo")
            vectors.append(look.vector)
        self.gallery.add(names, vectors)

    def on_frame(self, frame: ImageLike) -> Matches:
        """Name the faces in a camera's next frame. Unlike a plain call, this counts a stranger's frames as one try.

        Args:
            frame: The frame, as any kind of image that a call takes. Use one thread for each camera.
        """
        if not hasattr(self._camera, "predict_frame"):
            self._camera.predict_frame = self._new_frame_predictor(None)
        return self._camera.predict_frame(self.read(frame), time.monotonic())

    def on_bgr(self, frame: np.ndarray, score_threshold: float | None = None) -> Matches:
        """Name the faces in a camera's next frame from OpenCV, as ``on_frame`` does.

        Args:
            frame: An array of height x width x BGR.
            score_threshold: Ignored, since the false-accept rate sets a recogniser's threshold.
        """
        return self.on_frame(self._bgr_to_rgb(frame))

    def read(self, image: ImageLike, page: int | None = None) -> Picture:
        """Read an image in as much detail as the search for faces needs. A call takes what this returns.

        Args:
            image: A path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA.
            page: The page of a TIFF stack or the frame of an animation, counted from 0.
        """
        if self._finder is None:
            return super().read(image, page)
        return as_picture(image, self.spec.levels, READ_AT_LEAST, page)

    def _new_frame_predictor(self, score_threshold: float | None) -> Callable[[Picture, float], Matches]:
        visits = Visits(self._tail)

        def predict_frame(picture: Picture, seconds: float) -> Matches:
            looks = self._looks_at(picture, TO_NAME)
            boxes = np.array([look.box for look in looks if look.vector is not None])
            vectors = [look.vector for look in looks if look.vector is not None]
            return self._matches(looks, visits.see(boxes, vectors, seconds))

        return predict_frame

    def _predict(self, picture: Picture, threshold: float | None) -> Matches:
        return self._matches(self._looks_at(picture, TO_NAME), visits=[])

    def _looks_at(self, picture: Picture, standard: Standard) -> list[_Look]:
        """Return a look at each face, with a vector if it meets the standard; or one look at the whole image."""
        if self._finder is None:
            whole_image = np.array([0, 0, *picture.size], float)
            return [_Look(whole_image, vector_of(self._embedder, picture.rgb))]
        assert isinstance(self.spec.resizing, FixedSize)
        looks = []
        for face in self._finder(picture, self.spec.resizing.size):
            crop, fault = assess(face, standard)
            vector = None if fault else vector_of(self._embedder, crop)
            looks.append(_Look(face.box, vector, fault))
        return looks

    def _matches(self, looks: list[_Look], visits: list[Visit]) -> Matches:
        """Match each look with the gallery.

        Args:
            looks: The looks at one image.
            visits: In a video, the visit of each look that has a vector. For a photo, the list is empty.
        """
        enrolled_names, enrolled_vectors = self.gallery.latest_entries()
        remaining_visits = iter(visits)
        names: list[str | None] = [None] * len(looks)
        best_cosines = np.zeros(len(looks))
        for index, look in enumerate(looks):
            if look.vector is None:
                best_cosines[index] = np.nan
                continue
            visit = next(remaining_visits, None)
            if not enrolled_names:
                continue
            cosines = np.einsum("ij,j->i", enrolled_vectors, look.vector)  # BLAS's threads would keep spinning
            nearest = cosines.argmax()
            best_cosines[index] = cosines[nearest]
            rate_per_entry = self._false_accept_rate / len(enrolled_names)
            if self._is_a_match(cosines[nearest], enrolled_vectors[nearest], visit, rate_per_entry):
                names[index] = enrolled_names[nearest]
        boxes = np.array([look.box for look in looks]).reshape(-1, 4)
        return Matches(boxes, names, best_cosines)

    def _is_a_match(self, cosine: float, entry: np.ndarray, visit: Visit | None, rate: float) -> bool:
        """Return whether a look is near enough to an enrolled photo to be given its name.

        Args:
            cosine: The look's cosine with that photo.
            entry: The photo's vector.
            visit: The look's visit, in a video.
            rate: The photo's share of the false-accept rate.
        """
        passes_as_a_photo = cosine > self._tail.threshold(rate)
        if not passes_as_a_photo:
            return False
        if visit is None:
            return True
        passes_on_average = visit.mean @ entry > self._tail.threshold(rate * visit.share_for_the_mean)
        return passes_on_average or cosine > self._tail.threshold(rate * visit.share_for_this_look)


def _decoder_of(embedder: Pipeline) -> UnitVector:
    """Return a model's decoder. Raise ``InputError`` unless the model is an embedder with thresholds."""
    decoder = embedder.spec.decoder
    if not isinstance(decoder, UnitVector):
        raise InputError(f"a gallery needs an embedding model, and this one is for {embedder.spec.task}")
    if len(decoder.impostor_tail) != len(ImpostorTail._fields):
        needed = "at least 150 images of 20 identities"
        raise InputError(f"the model has no thresholds; use the best.pth of a run that validated on {needed}")
    return decoder

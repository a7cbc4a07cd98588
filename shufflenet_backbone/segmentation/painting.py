"""Masks are drawn from polygons once, and kept in the user's cache folder under names that follow from their pixels."""

import hashlib
import io

import numpy as np
import platformdirs
from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import IGNORE

from ..atomic import write_atomically
from ..data.formats import Annotations
from ..data.formats.outlines import polygons, rectangle
from ..errors import FileError

_BACKGROUNDS = ("background", "_background_", "__background__", "bg")


class Painter:
    """This draws the mask of each image from its objects' outlines.

    Args:
        annotations: A split's annotations, with outlines.

    Attributes:
        names: The class of each value that it paints. 0 is what no object covers.
    """

    def __init__(self, annotations: Annotations) -> None:
        self.annotations = annotations
        object_names = [
            name
            for name in annotations.classes
            if name.lower() not in _BACKGROUNDS and name not in annotations.headings
        ]
        self.names = ["background", *object_names]
        self._value_by_label = [self.names.index(name) if name in object_names else 0 for name in annotations.classes]
        self._objects_in: dict[str, list[int]] = {image: [] for image in annotations.images}  # rows of the boxes
        for index, image_row in enumerate(annotations.boxes["image"].tolist()):
            self._objects_in[annotations.images[image_row]].append(index)
        self._recorded_sizes = dict(zip(annotations.images, annotations.sizes, strict=True))

    def paint(self, image: str, size: Size, transposed: bool) -> str:
        """Draw an image's mask, and return the path of its file.

        Args:
            image: The image's path.
            size: Its size when upright.
            transposed: Whether its EXIF data swaps its width and height. The labels may then be on the stored pixels.
        """
        recorded = Size(*self._recorded_sizes[image])
        if all(recorded) and recorded != size:
            is_on_stored_pixels = transposed and recorded == (size.height, size.width)
            if not is_on_stored_pixels:
                raise FileError(image, f"is {size}, but its labels were made for {recorded}")
            size = recorded
        try:
            mask = self._mask(image, size)
        except ValueError as error:
            raise FileError(image, f"has an object that cannot be drawn: {error}") from None
        return _cached_file(mask)

    def _mask(self, image: str, size: Size) -> np.ndarray:
        boxes = self.annotations.boxes
        outlines = self.annotations.outlines
        objects = self._objects_in[image]
        if not self.annotations.layered:  # a smaller object covers a larger one
            objects = sorted(objects, key=lambda index: -_area(boxes["box"][index]))
        mask = np.zeros((size.height, size.width), np.uint8)
        # Of an object with only a box, it is unknown which pixels are its own. Those go under all the others.
        for index in objects:
            box = boxes["box"][index]
            if outlines[index] is None and np.isfinite(box).all():
                draw_box = polygons([rectangle(box)], self.annotations.relative)
                mask[draw_box(size)] = IGNORE
        for index in objects:
            draw = outlines[index]
            if draw is not None:
                mask[draw(size)] = self._value_by_label[boxes["label"][index]]
        return mask


def _area(box: np.ndarray) -> float:
    left, top, right, bottom = box
    return (right - left) * (bottom - top)


def _cached_file(mask: np.ndarray) -> str:
    """Return the path of the mask in the cache folder, and write it there if it is new."""
    digest = hashlib.sha256(repr(mask.shape).encode() + mask.tobytes()).hexdigest()
    file = platformdirs.user_cache_path("shufflenet_backbone") / "masks" / digest[:2] / f"{digest[:32]}.png"
    if not file.is_file():
        file.parent.mkdir(parents=True, exist_ok=True)
        content = io.BytesIO()
        Image.fromarray(mask).save(content, "PNG", compress_level=1)
        write_atomically(file, content.getvalue())
    return str(file)

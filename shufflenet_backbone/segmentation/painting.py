"""Masks drawn from polygons. They are kept in the user's cache folder, under names that follow from their pixels."""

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
    """``names`` has the class of each value that it paints. 0 is what no object covers."""

    def __init__(self, found: Annotations) -> None:
        self.found = found
        objects = [name for name in found.classes if name.lower() not in _BACKGROUNDS and name not in found.headings]
        self.names = ["background", *objects]
        self._values = [self.names.index(name) if name in objects else 0 for name in found.classes]
        self._objects_of: dict[str, list[int]] = {image: [] for image in found.images}
        for number, row in enumerate(found.boxes["image"].tolist()):
            self._objects_of[found.images[row]].append(number)
        self._recorded = dict(zip(found.images, found.sizes, strict=True))

    def paint(self, image: str, size: Size, transposed: bool) -> str:
        """The path of the mask for an image of this upright size, which its EXIF data may have ``transposed``."""
        if all(recorded := Size(*self._recorded[image])) and recorded != size:
            if not (transposed and recorded == size[::-1]):
                raise FileError(image, f"is {size}, but its labels were made for {recorded}")
            size = recorded
        try:
            mask = self._mask(image, size)
        except ValueError as error:
            raise FileError(image, f"has an object that cannot be drawn: {error}") from None
        digest = hashlib.sha256(repr(mask.shape).encode() + mask.tobytes()).hexdigest()
        file = platformdirs.user_cache_path("shufflenet_backbone") / "masks" / digest[:2] / f"{digest[:32]}.png"
        if not file.is_file():
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).save(content := io.BytesIO(), "PNG", compress_level=1)
            write_atomically(file, content.getvalue())
        return str(file)

    def _mask(self, image: str, size: Size) -> np.ndarray:
        numbers, boxes = self._objects_of[image], self.found.boxes
        if not self.found.layered:
            numbers = sorted(numbers, key=lambda number: -np.diff(boxes["box"][number].reshape(2, 2), axis=0).prod())
        mask = np.zeros(size[::-1], np.uint8)
        for number in sorted(numbers, key=lambda number: self.found.outlines[number] is not None):
            if outline := self.found.outlines[number]:
                mask[outline(size)] = self._values[boxes["label"][number]]
            elif np.isfinite(
                box := boxes["box"][number]
            ).all():  # it is unknown which of the box's pixels are the object's
                mask[polygons([rectangle(box)], self.found.relative)(size)] = IGNORE
        return mask

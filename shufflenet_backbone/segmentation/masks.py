"""Reading a mask's values, however its file stores them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from shufflenet_runtime.images import load_checked, opened, orientation_of

from ..errors import FileError

WHITE = 255


class StoredMask(NamedTuple):
    """A mask as its file holds it, before its values are mapped to classes."""

    values: np.ndarray  # uint8, upright: grey levels or palette indices
    palette: np.ndarray | None  # 256 x RGBA
    one_bit: bool

    def greys(self) -> np.ndarray:
        """The values as they look, for a palette that only packs grey levels."""
        return self.values if self.palette is None else self.palette[:, 0][self.values]


def read_mask(path: str | Path) -> StoredMask:
    """Read a mask, or raise ``FileError`` for a file that cannot hold class values, such as a JPEG."""
    with opened(path) as image:
        if image.format == "JPEG":
            raise FileError(path, "is a JPEG, which blurs class values; save masks as PNG")
        load_checked(image, path)
        values = np.asarray(image)
        if values.ndim == 3:
            values = values[..., 0] if image.mode == "PA" else _from_layers(np.asarray(image.convert("RGBA")), path)
        if values.dtype != np.uint8:
            if not (0 <= values.min() <= values.max() <= WHITE and (values % 1 == 0).all()):
                raise FileError(path, f"has values that no class has: from {values.min()} to {values.max()}")
            values = (values * 1).astype(np.uint8)  # Pillow stores True as 255
        palette = _palette(image) if image.mode.startswith("P") else None
        return StoredMask(orientation_of(image).turn(values), palette, one_bit=image.mode == "1")


def _palette(image: Image.Image) -> np.ndarray:
    image.apply_transparency()
    colours = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
    return np.pad(colours, ((0, 256 - len(colours)), (0, 0))).astype(np.uint8)


def _from_layers(rgba: np.ndarray, path: str | Path) -> np.ndarray:
    """Grey levels. On a transparent layer, what is not painted is 0, and paint of one colour or of black is white."""
    greys, painted = rgba[..., 0], rgba[..., 3] > WHITE // 2
    colours = rgba[painted][:, :3]
    coloured = (colours != colours[:, :1]).any()
    if not painted.all() and (colours == colours[:1]).all() and (coloured or not colours.any()):
        return painted * np.uint8(WHITE)
    if coloured:
        raise FileError(path, "is a colour picture; a mask must hold class indices (grey or palette)")
    if painted.all():
        return greys
    if not colours.all() or rgba[..., 3].max() not in (0, WHITE):
        raise FileError(path, "its classes could be in its grey levels or in its transparency; save it without alpha")
    return greys * painted

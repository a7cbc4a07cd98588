"""A detector's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..configs.ranges import FRACTION, LARGEST_SIDE, SMALL_COUNT, SWITCH, Range, is_number, is_pair
from ..configs.settings import Role, setting
from ..tasks.regions import RegionSettings

_PIXELS = Range("a number from 1 up", lambda value: is_number(value, 1))
_PIXEL_BOUNDS = Range(
    "the least and the most",
    lambda value: is_pair(value, lambda pixels: is_number(pixels, 64, LARGEST_SIDE**2)) and value[0] <= value[1],
)


@dataclass(frozen=True)
class DetectionSettings(RegionSettings):
    """What a detector's config may set, and what is decided for it."""

    crowds_are_objects: bool | None = setting(SWITCH, Role.READS_DATA | Role.FITTED)
    mosaic: float | None = setting(FRACTION, Role.AUGMENTS)  # the chance that a sample is made of several images
    fitted_anchors: int | None = setting(SMALL_COUNT, read_by=["SSDLite"])  # how many shapes to fit to the boxes
    input_pixels: Sequence[int] | None = setting(_PIXEL_BOUNDS)  # within which the data chooses the input's size
    training_pixels: float | None = setting(_PIXELS)  # seen in the whole run, which chooses the number of epochs

    anchors: Mapping[str, object] | None = None  # the config of SSDLite's anchor generator
    aspect_limits: tuple[float, float] | None = None  # beyond which an image is padded, and not stretched further
    box_limits: Mapping[str, int] = field(default_factory=dict)  # on the boxes of one image, by their dotted keys
    epochs_per_save: int = 1  # for each one that the recipe has
    trained_size: tuple[int, ...] | None = None  # the input's, when the weights that are being loaded were trained

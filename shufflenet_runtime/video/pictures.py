"""A decoded video frame as a player shows it: upright, with square pixels, in ordinary RGB."""

import av
import av.filter
import numpy as np

from ..images.reading import Orientation

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them
# HDR's reference white becomes white. FFmpeg's "perceptual" intent would darken the whole picture by a quarter.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


class Display:
    """Converts the frames of one stream. ``pixel_aspect`` is a stored pixel's width over its height."""

    def __init__(self, pixel_aspect: float) -> None:
        self._pixel_aspect = pixel_aspect
        self._tone_mappers: dict[str, av.filter.Graph] = {}

    def __call__(self, picture: av.VideoFrame) -> np.ndarray:
        orientation = _orientation(picture)
        if picture.color_trc in _HDR_TRANSFERS:
            picture = self._tone_mapped(picture)
        width = max(round(picture.width * self._pixel_aspect), 1)
        return orientation.turn(picture.to_ndarray(format="rgb24", width=width))

    def _tone_mapped(self, picture: av.VideoFrame) -> av.VideoFrame:
        layout = (
            f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}:time_base=1/25"
            f":colorspace={picture.colorspace}:range={picture.color_range}"
        )
        if layout not in self._tone_mappers:  # making one takes over a second
            graph = av.filter.Graph()
            steps = ("buffer", layout), ("scale", _TO_SDR), ("format", "rgb24"), ("buffersink", None)
            graph.link_nodes(*(graph.add(name, options) for name, options in steps)).configure()
            self._tone_mappers = {layout: graph}
        self._tone_mappers[layout].vpush(picture)
        return self._tone_mappers[layout].vpull()


def _orientation(picture: av.VideoFrame) -> Orientation:
    """A phone stores its sensor's rows with a matrix, which shows the point (x, y) at (x, y) @ matrix."""
    side_data = picture.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return Orientation()
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        return Orientation(transpose=True, mirror_x=bool(matrix[1, 0] < 0), mirror_y=bool(matrix[0, 1] < 0))
    return Orientation(mirror_x=bool(matrix[0, 0] < 0), mirror_y=bool(matrix[1, 1] < 0))

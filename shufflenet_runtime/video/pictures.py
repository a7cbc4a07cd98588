"""Converts a decoded video frame to look as a player shows it: upright, with square pixels, in ordinary RGB."""

import av
import av.filter
import numpy as np

from ..images.reading import Orientation

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as ITU-T H.273 numbers them
# HDR's reference white becomes white. FFmpeg's "perceptual" intent would darken the whole picture by a quarter.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


class Display:
    """Converts the frames of one stream.

    Args:
        pixel_aspect: A stored pixel's width over its height.
    """

    def __init__(self, pixel_aspect: float) -> None:
        self._pixel_aspect = pixel_aspect
        self._tone_mappers: dict[str, av.filter.Graph] = {}

    def __call__(self, picture: av.VideoFrame) -> np.ndarray:
        """Return a decoded frame as height x width x RGB."""
        orientation = _orientation(picture)
        if picture.color_trc in _HDR_TRANSFERS:
            picture = self._tone_mapped(picture)
        width = max(round(picture.width * self._pixel_aspect), 1)
        rgb = picture.to_ndarray(format="rgb24", width=width)
        return orientation.turn(rgb)

    def _tone_mapped(self, picture: av.VideoFrame) -> av.VideoFrame:
        layout = (
            f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}:time_base=1/25"
            f":colorspace={picture.colorspace}:range={picture.color_range}"
        )
        if layout not in self._tone_mappers:  # making one takes over a second, so the latest is kept
            self._tone_mappers = {layout: _new_tone_mapper(layout)}
        tone_mapper = self._tone_mappers[layout]
        tone_mapper.vpush(picture)
        return tone_mapper.vpull()


def _new_tone_mapper(layout: str) -> av.filter.Graph:
    """Return FFmpeg's filters from HDR frames of this layout to ordinary RGB."""
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add("buffer", layout),
        graph.add("scale", _TO_SDR),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    )
    graph.configure()
    return graph


def _orientation(picture: av.VideoFrame) -> Orientation:
    """Return what makes a frame upright.

    A phone stores its sensor's rows as they are, with a matrix that shows the point (x, y) at (x, y) @ matrix.
    """
    side_data = picture.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return Orientation()
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        return Orientation(transpose=True, mirror_x=bool(matrix[1, 0] < 0), mirror_y=bool(matrix[0, 1] < 0))
    return Orientation(mirror_x=bool(matrix[0, 0] < 0), mirror_y=bool(matrix[1, 1] < 0))

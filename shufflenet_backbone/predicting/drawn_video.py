"""Writing a video of drawn frames."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

_TICKS_PER_SECOND = 90_000
_TICK = Fraction(1, _TICKS_PER_SECOND)
_NOMINAL_FRAME_RATE = 30  # each frame has its own time


class DrawnVideo:
    """An H.264 file in fragments, so that it plays up to the last of them even if the process is killed."""

    def __init__(self, path: Path) -> None:
        fragments = dict(movflags="empty_moov+default_base_moof", frag_duration="1000000", flush_packets="1")
        self._file = av.open(f"file:{path}", "w", "mp4", options=fragments)
        self._stream = self._file.add_stream("h264", _NOMINAL_FRAME_RATE, dict(preset="veryfast", tune="zerolatency"))
        self._stream.codec_context.time_base = _TICK
        self._last_tick = -1

    def add(self, rgb: np.ndarray, time: float) -> None:
        """Append a frame, at ``time`` in seconds. One of another size than the first is scaled."""
        height, width = rgb.shape[:2]
        # H.264 stores colour at half the resolution, so it needs even sides.
        padded = np.pad(rgb, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        frame = av.VideoFrame.from_ndarray(padded, "rgb24")
        is_first = self._last_tick < 0
        if is_first:
            self._stream.codec_context.width = frame.width
            self._stream.codec_context.height = frame.height
        self._last_tick = max(round(time * _TICKS_PER_SECOND), self._last_tick + 1)
        frame.pts = self._last_tick
        frame.time_base = _TICK
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Write what the encoder still holds, and close the file."""
        with self._file:
            self._file.mux(self._stream.encode(None))

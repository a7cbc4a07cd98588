"""Predicting on a video: a line of JSON for each frame, and a drawn copy. Both stay whole if the run is stopped."""

import json
import re
from contextlib import ExitStack, closing
from fractions import Fraction
from itertools import count
from pathlib import Path

import av
import numpy as np
from tqdm import tqdm

from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.sources import is_camera, is_url, without_secrets

_TICKS = 90_000  # in a second


class DrawnVideo:
    """H.264 in fragments, so that the file plays up to the last of them even if the process is killed."""

    def __init__(self, path: Path) -> None:
        fragments = dict(movflags="empty_moov+default_base_moof", frag_duration="1000000", flush_packets="1")
        self._file = av.open(f"file:{path}", "w", "mp4", options=fragments)
        self._stream = self._file.add_stream("h264", 30, dict(preset="veryfast", tune="zerolatency"))
        self._stream.codec_context.time_base, self._last_tick = Fraction(1, _TICKS), -1

    def add(self, rgb: np.ndarray, time: float) -> None:
        """Append a frame. One of another size than the first is scaled."""
        even = np.pad(rgb, ((0, len(rgb) % 2), (0, rgb.shape[1] % 2), (0, 0)), "edge")  # as H.264's colours need
        frame = av.VideoFrame.from_ndarray(even, "rgb24")
        if self._last_tick < 0:
            self._stream.codec_context.width, self._stream.codec_context.height = frame.width, frame.height
        frame.pts = self._last_tick = max(round(time * _TICKS), self._last_tick + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        """Write what the encoder still holds."""
        with self._file:
            self._file.mux(self._stream.encode(None))


def predict_video(model: Pipeline, source: str, out: Path, pictures: bool) -> Path:
    """Write ``videos/NAME.jsonl``, and ``NAME.mp4`` with ``pictures``. Returns the first."""
    results, classes = _free_name(source, out / "videos"), model.classes
    with ExitStack() as stack:
        stream, lines, drawn = stack.enter_context(closing(model.stream(source))), None, None
        for frame, result in tqdm(stream, without_secrets(source), unit="frame", leave=False, disable=None):
            if lines is None:  # only now, so that a source that cannot be read leaves nothing
                results.parent.mkdir(parents=True, exist_ok=True)
                lines = stack.enter_context(results.open("x", buffering=1))
                drawn = stack.enter_context(closing(DrawnVideo(results.with_suffix(".mp4")))) if pictures else None
            lines.write(
                json.dumps(dict(frame=frame.number, time=round(frame.time, 4)) | result.to_json(classes)) + "\n"
            )
            if drawn:
                drawn.add(result.draw(frame.rgb, classes), frame.time)
    return results


def _free_name(source: str, folder: Path) -> Path:
    stem = (
        re.sub(r"\W+", "_", without_secrets(source)).strip("_")
        if is_url(source) or is_camera(source)
        else Path(source).stem[:100]
    )
    taken = {name.stem.casefold() for name in folder.glob("*")}
    candidates = (stem + f"_{number}" * (number > 1) for number in count(1))
    return folder / f"{next(name for name in candidates if name.casefold() not in taken)}.jsonl"

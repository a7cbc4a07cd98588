"""Frames from a video file, a camera or a stream, decoded on another thread. It needs PyAV."""

import os
import re
import sys
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from .errors import FileError
from .images import MAX_PIXELS
from .sources import VideoSource, is_camera, is_url, without_secrets

FRAMES_AHEAD = 4  # of a file. A live source keeps only its newest
STALL = 5.0  # seconds with no data, after which a connection counts as broken
PATIENCE = 60.0  # seconds for which a broken live source is tried again
_RETRY = 0.5
_SLACK = 0.25  # seconds by which a whole file may fall short of its header
# Before version 19, which needs Python 3.11, PyAV refuses a video whose tags are not UTF-8.
_open_video = av.open if int(av.__version__.split(".")[0]) >= 19 else partial(av.open, metadata_errors="replace")


class Frame(NamedTuple):
    """One picture of a video, upright."""

    rgb: np.ndarray
    number: int  # from 0. Frames that were dropped leave gaps
    time: float  # in seconds from the first: the file's own, or for a live source when it arrived


def frames(source: VideoSource) -> Generator[Frame, None, None]:
    """Every frame of a file; or of a live source, the newest whenever one is asked for."""
    reader = _Reader(source)
    thread = threading.Thread(target=reader.read, name="shufflenet-video", daemon=True)
    thread.start()
    try:
        yield from iter(reader.take, None)
    finally:
        reader.stop()
        thread.join(STALL + 1)


class _Reader:
    def __init__(self, source: VideoSource) -> None:
        self.source, self.name = (
            os.fspath(source) if isinstance(source, os.PathLike) else str(source),
            without_secrets(source),
        )
        self.live = False
        self._waiting, self._changed, self._stopped = deque[Frame](), threading.Condition(), False
        self._ended: BaseException | bool = False

    def take(self) -> Frame | None:
        """The next frame, or None at the end."""
        with self._changed:
            while not self._waiting and not self._ended:
                self._changed.wait(0.1)  # a wait with no end would not see Ctrl-C everywhere
            self._changed.notify_all()
            if not self._waiting and isinstance(self._ended, BaseException):
                raise self._ended
            return self._waiting.popleft() if self._waiting else None

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def read(self) -> None:
        ended: BaseException | bool = True
        try:
            with closing(self._decoded()) as decoded:
                for frame in decoded:
                    with self._changed:
                        if self.live:
                            self._waiting.clear()
                        self._changed.wait_for(lambda: len(self._waiting) < FRAMES_AHEAD or self._stopped)
                        if self._stopped:
                            return
                        self._waiting.append(frame)
                        self._changed.notify_all()
        except BaseException as error:
            ended = error
        finally:
            with self._changed:
                self._ended = ended
                self._changed.notify_all()

    def _decoded(self) -> Generator[Frame, None, None]:
        """Across as many connections as it takes."""
        number, first, last_seen = 0, 0.0, 0.0
        while not self._stopped:
            cause = "it ended" if number else "it has no frames"
            try:
                for picture in self._pictures():
                    last_seen = time.monotonic()
                    moment = last_seen if self.live else picture.time if picture.time is not None else number / 25
                    first = first if number else moment
                    yield Frame(_upright(picture), number, moment - first)
                    number += 1
                if number and not self.live:
                    return
            except (av.FFmpegError, OSError) as error:
                cause = error.strerror or type(error).__name__  # its full message has the URL
            if not (number and self.live):
                raise FileError(self.name, f"cannot be read as video{f' past frame {number}' * bool(number)}: {cause}")
            if time.monotonic() - last_seen > PATIENCE:
                raise FileError(self.name, f"has given no frame for {PATIENCE:.0f} seconds: {cause}")
            time.sleep(_RETRY)

    def _pictures(self) -> Iterator[av.VideoFrame]:
        with self._open() as container:
            if (stream := container.streams.best("video")) is None:
                raise FileError(self.name, "has no video in it")
            assert isinstance(stream, av.VideoStream)
            codec = stream.codec_context
            if codec.width * codec.height > MAX_PIXELS:
                raise FileError(self.name, f"has more than {MAX_PIXELS:,} pixels in a frame")
            if codec.height <= 720:  # more threads would only take cores from the network
                codec.thread_count = 1
            self.live = self.live or is_camera(self.source) or (is_url(self.source) and not container.duration)
            reached, start = 0.0, (container.start_time or 0) / av.time_base
            for packet in container.demux():  # the sound may go on after the pictures
                if (moment := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
                    reached = max(reached, float((moment + (packet.duration or 0)) * packet.time_base))
                try:
                    yield from stream.decode(packet) if packet.stream_index == stream.index else ()
                except av.InvalidDataError:
                    if not self.live:  # where a lost packet is no reason to stop
                        raise
            if not self.live and reached < (promised := _stated_seconds(container, stream)) - _SLACK:
                raise FileError(
                    self.name, f"is cut short: it ends after {reached - start:.1f} of {promised:.1f} seconds"
                )

    def _open(self) -> av.container.InputContainer:
        if is_url(self.source):
            # UDP loses packets, and FFmpeg would gather five seconds of frames before it gave the first.
            options = dict(rtsp_transport="tcp", analyzeduration="500000")
            return _open_video(self.source, "r", options=options, timeout=STALL)
        if not is_camera(self.source):
            if not Path(self.source).is_file():
                raise FileError(self.name, "is not a file" if Path(self.source).exists() else "is missing")
            return _open_video(f"file:{self.source}", "r")
        number = re.sub(r"\D", "", self.source)
        if sys.platform == "darwin":
            return av.open(number, "r", "avfoundation", dict(framerate="30"), timeout=STALL)
        if sys.platform == "win32":
            raise FileError(
                self.name, "Windows has no camera numbers here; read the camera with OpenCV, and call on_bgr"
            )
        return av.open(f"/dev/video{number}", "r", "v4l2", timeout=STALL)


def _stated_seconds(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    """When its last frame starts, by its header. It is at most 0 in formats whose length FFmpeg only estimates."""
    frame = 1 / float(stream.average_rate or 25)
    if container.format.name == "avi":
        return (stream.frames - 1) * frame
    exact = container.format.name.startswith(("mov", "matroska"))
    return (container.duration or 0) / av.time_base * exact - frame


def _upright(picture: av.VideoFrame) -> np.ndarray:
    """A phone stores its sensor's rows, and says how far to turn them anticlockwise."""
    return np.ascontiguousarray(np.rot90(picture.to_ndarray(format="rgb24"), round(picture.rotation / 90)))

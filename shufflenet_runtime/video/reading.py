"""Frames from a video file, a camera or a stream, decoded on another thread. It needs PyAV."""

import math
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import av
import numpy as np

from ..addresses import is_url
from ..errors import FileError
from .connection import STALL, Connection, Pace
from .sources import VideoSource, is_camera, name_of

FRAMES_AHEAD = 4  # of a file. A camera keeps only its newest
PATIENCE = 60.0  # seconds for which a live source may give no frame
_RETRY = 0.5
_SHORTEST_SEGMENT = 0.5  # seconds, of HLS
# The seconds by which a model may fall behind a source that comes in bursts, before frames are dropped.
_LAG_ALLOWED, _LAG_ALLOWED_IN_HLS = 1.0, 12.0  # a segment of HLS lasts up to ten seconds


class Frame(NamedTuple):
    """One picture of a video, upright."""

    rgb: np.ndarray
    number: int  # from 0. Frames that were dropped or damaged leave gaps
    time: float  # in seconds from the first: the source's own, or for a camera when it arrived


def frames(
    source: VideoSource, first: int = 0, on_damage: Callable[[FileError], None] | None = None
) -> Generator[Frame, None, None]:
    """Every frame of a file; or of a live source, those that the caller is quick enough for.

    Args:
        first: The number of the first frame that is wanted.
        on_damage: Is told at the end which of a file's frames were damaged or missing. By default, that is a warning.
    """
    reader = _Reader(source, first)
    thread = threading.Thread(target=reader.read, name="shufflenet-video", daemon=True)
    thread.start()
    try:
        yield from iter(reader.take, None)
    finally:
        reader.stop()
        thread.join(STALL + 1)
    if reader.damaged:
        listed = ", ".join(map(str, reader.damaged[:8])) + (", ..." if len(reader.damaged) > 8 else "")
        damage = FileError(reader.name, f"has {len(reader.damaged):,} damaged or missing frames: {listed}")
        if on_damage:
            on_damage(damage)
        else:
            warnings.warn(str(damage), stacklevel=2)


class _Reader:
    """``read`` runs on the decoding thread, and ``take`` on the caller's."""

    def __init__(self, source: VideoSource, first: int) -> None:
        self.source = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
        self.name = name_of(source)
        self.damaged: list[int] = []
        self._first = first
        self._pace = Pace.FILE
        self._waiting = deque[Frame]()
        self._changed = threading.Condition()
        self._stopped = False
        self._ended: BaseException | bool = False
        # Of the latest picture, across all connections.
        self._has_given_frames = False
        self._number = -1
        self._time = 0.0
        self._timestamp: float | None = None
        self._arrival = time.monotonic()
        self._least_lag = math.inf
        self._first_packet = b""  # of the latest connection
        self._previous_first_packet = b""

    def take(self) -> Frame | None:
        """The next frame, or None at the end."""
        may_stall = is_camera(self.source) or is_url(self.source)
        asked = time.monotonic()
        with self._changed:
            while not self._waiting and not self._ended:
                # A camera's driver can block for ever, and a stream can go on sending no picture.
                if may_stall and time.monotonic() - max(asked, self._arrival) > PATIENCE + 2 * _RETRY:
                    raise self._silence("it has stalled")
                self._changed.wait(0.1)  # a wait with no end would not see Ctrl-C everywhere
            self._changed.notify_all()
            if not self._waiting and isinstance(self._ended, BaseException):
                raise self._ended
            return self._waiting.popleft() if self._waiting else None

    def stop(self) -> None:
        """Make ``read`` return."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def read(self) -> None:
        """Decode until the source ends, fails or is no longer wanted."""
        ended: BaseException | bool = True
        try:
            self._read_every_connection()
        except BaseException as error:
            ended = error
        finally:
            with self._changed:
                self._ended = ended
                self._changed.notify_all()

    def _read_every_connection(self) -> None:
        while not self._stopped:
            try:
                with closing(Connection(self.source)) as connection:
                    is_over = self._read_connection(connection)
                cause = "it ended" if self._has_given_frames else "it has no frames"
                if is_over and self._has_given_frames:
                    return
            except (av.FFmpegError, OSError) as error:
                cause = error.strerror or type(error).__name__  # its full message has the URL
            if not self._has_given_frames:
                raise FileError(self.name, f"cannot be read as video: {cause}")
            if self._pace is Pace.FILE:
                raise FileError(self.name, f"cannot be read as video past frame {self._number + 1}: {cause}")
            if time.monotonic() - self._arrival > PATIENCE:
                raise self._silence(cause)
            time.sleep(_RETRY)

    def _silence(self, cause: str) -> FileError:
        return FileError(self.name, f"has given no frame for {PATIENCE:.0f} seconds: {cause}")

    def _read_connection(self, connection: Connection) -> bool:
        """Hand over its frames, and return whether the source has no more to give."""
        if not self._has_given_frames:
            self._pace = connection.pace
        self._previous_first_packet = self._first_packet
        undecoded = 0
        for picture in self._new_pictures(connection):
            if self._stopped:
                break
            if picture is None:
                undecoded += 1
                continue
            self._note_lost_frames(connection, connection.timestamp(picture), undecoded)
            undecoded = 0
            self._advance(connection, picture)
            if picture.is_corrupt and self._pace is Pace.FILE:  # the decoder has patched it up
                self.damaged.append(self._number)
            if self._number >= self._first and not self._is_stale(connection):
                self._hand_over(Frame(connection.display(picture), self._number, self._time))
        self._note_lost_frames(connection, None, undecoded)
        return Pace.FILE in (self._pace, connection.pace) or self._is_replay(connection)

    def _note_lost_frames(self, connection: Connection, timestamp: float | None, undecoded: int) -> None:
        """Count a file's frames that were lost before this timestamp. After a hole, only the clock tells how many."""
        if self._pace is not Pace.FILE:
            return
        lost = undecoded
        if timestamp is not None and self._timestamp is not None:
            lost = max(round(min(timestamp - self._timestamp, PATIENCE) / connection.frame_seconds) - 1, 0)
        # A pause in the clock is no damage by itself, except that HLS passes over a missing segment without a sign.
        follows_damage = self.damaged[-1:] == [self._number]
        lacks_a_segment = connection.format == "hls" and lost * connection.frame_seconds >= _SHORTEST_SEGMENT
        if undecoded or follows_damage or lacks_a_segment:
            self.damaged += range(self._number + 1, self._number + 1 + max(lost, bool(undecoded)))
            self._number += lost

    def _is_replay(self, connection: Connection) -> bool:
        """Whether it began just as the last one did. So does a file from a server that does not state its length."""
        could_be_a_file = self.source.lower().startswith("http") and connection.format not in ("hls", "mpjpeg")
        return (
            could_be_a_file and bool(connection.first_packet) and connection.first_packet == self._previous_first_packet
        )

    def _new_pictures(self, connection: Connection) -> Iterator[av.VideoFrame | None]:
        """Its pictures, less those that an earlier connection gave. HLS starts again a few segments back."""
        given_until = self._timestamp if connection.format == "hls" else None
        for picture in connection.pictures():
            self._first_packet = connection.first_packet
            if self._is_replay(connection):
                return
            timestamp = None if picture is None else connection.timestamp(picture)
            if given_until is None or timestamp is None or not given_until - PATIENCE < timestamp <= given_until:
                given_until = None
                yield picture

    def _advance(self, connection: Connection, picture: av.VideoFrame) -> None:
        """Take the picture's number and time."""
        arrival, timestamp = time.monotonic(), connection.timestamp(picture)
        if self._has_given_frames and self._pace is Pace.CAMERA:
            self._time += arrival - self._arrival
        elif self._has_given_frames:
            self._time += connection.seconds_between(self._timestamp, timestamp)
        self._has_given_frames = True
        self._number += 1
        self._arrival = arrival
        self._timestamp = timestamp

    def _is_stale(self, connection: Connection) -> bool:
        """Whether the caller has fallen so far behind a source of bursts that the latest picture should be dropped."""
        lag = self._arrival - self._time
        self._least_lag = min(self._least_lag, lag)
        allowed = _LAG_ALLOWED_IN_HLS if connection.format == "hls" else _LAG_ALLOWED
        return self._pace is Pace.BURSTS and len(self._waiting) == FRAMES_AHEAD and lag > self._least_lag + allowed

    def _hand_over(self, frame: Frame) -> None:
        with self._changed:
            if self._pace is Pace.CAMERA:
                self._waiting.clear()
            self._changed.wait_for(lambda: len(self._waiting) < FRAMES_AHEAD or self._stopped)
            self._waiting.append(frame)
            self._changed.notify_all()

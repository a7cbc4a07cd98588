"""Reads frames from a video file, a camera or a stream, and decodes them on another thread. It needs PyAV."""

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

from ..errors import FileError
from .connection import STALL, Connection, Pace
from .sources import VideoSource, is_live, name_of

FRAMES_AHEAD = 4  # the frames of a file that may wait for the caller. A camera keeps only its newest
PATIENCE = 60.0  # seconds for which a live source may give no frame
_RETRY = 0.5  # seconds before a broken connection is opened again
_SHORTEST_SEGMENT = 0.5  # seconds, of HLS
# The seconds by which a model may fall behind a source that comes in bursts, before frames are dropped.
_LAG_ALLOWED = 1.0
_LAG_ALLOWED_IN_HLS = 12.0  # a segment of HLS lasts up to ten seconds
_MOST_LISTED = 8  # damaged frames that a message names


class Frame(NamedTuple):
    """One picture of a video.

    Args:
        rgb: Its pixels, upright, as height x width x RGB.
        number: Its number, counted from 0. Frames that were dropped or damaged leave gaps.
        time: The seconds since the first frame: by the source's own clock, or for a camera by their arrival.
    """

    rgb: np.ndarray
    number: int
    time: float


def frames(
    source: VideoSource, first: int = 0, on_damage: Callable[[FileError], None] | None = None
) -> Generator[Frame, None, None]:
    """Yield every frame of a file, or those frames of a live source that the caller is quick enough for.

    Args:
        source: A file, a camera's number or a URL.
        first: The number of the first frame that is wanted.
        on_damage: A function that is called at the end of a file, with an error that lists its damaged or missing
            frames. By default, that error becomes a warning.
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
        listed = ", ".join(map(str, reader.damaged[:_MOST_LISTED]))
        if len(reader.damaged) > _MOST_LISTED:
            listed += ", ..."
        damage = FileError(reader.name, f"has {len(reader.damaged):,} damaged or missing frames: {listed}")
        if on_damage:
            on_damage(damage)
        else:
            warnings.warn(str(damage), stacklevel=2)


class _Reader:
    """Passes frames from the decoding thread, which runs ``read``, to the caller's, which calls ``take``."""

    def __init__(self, source: VideoSource, first: int) -> None:
        self.source = os.fspath(source) if isinstance(source, os.PathLike) else str(source)
        self.name = name_of(source)
        self.damaged: list[int] = []  # the numbers of a file's frames that were damaged or missing
        self._first_wanted = first
        self._pace = Pace.FILE

        # The two threads share these, under the condition.
        self._changed = threading.Condition()
        self._waiting = deque[Frame]()
        self._stopped = False
        self._has_ended = False
        self._error: BaseException | None = None

        # These describe the latest picture, across all connections.
        self._has_given_frames = False
        self._number = -1
        self._time = 0.0
        self._timestamp: float | None = None
        self._arrival = time.monotonic()
        self._least_lag = math.inf

        self._first_packet = b""  # of the latest connection
        self._previous_first_packet = b""  # of the connection before it

    def take(self) -> Frame | None:
        """Wait for the next frame and return it, or return None at the end. Raise what the decoding thread raised."""
        # A camera's driver can block for ever, and a stream can go on sending no picture.
        may_stall = is_live(self.source)
        asked_at = time.monotonic()
        with self._changed:
            while not self._waiting and not self._has_ended:
                silent_seconds = time.monotonic() - max(asked_at, self._arrival)
                if may_stall and silent_seconds > PATIENCE + 2 * _RETRY:
                    raise self._silence_error("it has stalled")
                self._changed.wait(0.1)  # a wait with no end would not see Ctrl-C everywhere
            self._changed.notify_all()
            if self._waiting:
                return self._waiting.popleft()
            if self._error is not None:
                raise self._error
            return None

    def stop(self) -> None:
        """Make ``read`` return."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def read(self) -> None:
        """Decode until the source ends, fails or is no longer wanted."""
        failure = None
        try:
            self._read_every_connection()
        except BaseException as error:
            failure = error
        finally:
            with self._changed:
                self._error = failure
                self._has_ended = True
                self._changed.notify_all()

    def _read_every_connection(self) -> None:
        """Read the source, and connect to a live one again whenever it breaks off."""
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
                raise self._silence_error(cause)
            time.sleep(_RETRY)

    def _silence_error(self, cause: str) -> FileError:
        return FileError(self.name, f"has given no frame for {PATIENCE:.0f} seconds: {cause}")

    def _read_connection(self, connection: Connection) -> bool:
        """Hand over a connection's frames, and return whether the source has no more to give."""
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
            if self._number >= self._first_wanted and not self._is_stale(connection):
                self._hand_over(Frame(connection.display(picture), self._number, self._time))
        self._note_lost_frames(connection, None, undecoded)
        is_file = self._pace is Pace.FILE or connection.pace is Pace.FILE
        return is_file or self._is_replay(connection)

    def _note_lost_frames(self, connection: Connection, timestamp: float | None, undecoded: int) -> None:
        """Record the frames that a file has lost since the latest picture, and skip their numbers.

        Args:
            connection: The file's connection.
            timestamp: That of the picture that has just been decoded, or None if it has none or the file has ended.
            undecoded: The number of packets since the latest picture that could not be decoded.
        """
        if self._pace is not Pace.FILE:
            return
        lost = undecoded
        if timestamp is not None and self._timestamp is not None:  # after a hole, only the clock tells how many
            pause = min(timestamp - self._timestamp, PATIENCE)
            lost = max(round(pause / connection.frame_seconds) - 1, 0)
        # A pause in the clock is no damage by itself, except that HLS passes over a missing segment without a sign.
        follows_damage = bool(self.damaged) and self.damaged[-1] == self._number
        lacks_a_segment = connection.format == "hls" and lost * connection.frame_seconds >= _SHORTEST_SEGMENT
        if undecoded or follows_damage or lacks_a_segment:
            first_lost = self._number + 1
            reported = max(lost, 1) if undecoded else lost
            self.damaged.extend(range(first_lost, first_lost + reported))
            self._number += lost

    def _is_replay(self, connection: Connection) -> bool:
        """Return whether a connection began just as the last did. A file does so, if its server states no length."""
        could_be_a_file = self.source.lower().startswith("http") and connection.format not in ("hls", "mpjpeg")
        if not could_be_a_file or not connection.first_packet:
            return False
        return connection.first_packet == self._previous_first_packet

    def _new_pictures(self, connection: Connection) -> Iterator[av.VideoFrame | None]:
        """Yield a connection's pictures, less those that an earlier one gave. HLS starts again a few segments back."""
        given_until = self._timestamp if connection.format == "hls" else None
        for picture in connection.pictures():
            self._first_packet = connection.first_packet
            if self._is_replay(connection):
                return
            if given_until is not None and picture is not None:
                timestamp = connection.timestamp(picture)
                if timestamp is not None and given_until - PATIENCE < timestamp <= given_until:
                    continue
            given_until = None  # everything from the first new picture on is new
            yield picture

    def _advance(self, connection: Connection, picture: av.VideoFrame) -> None:
        """Make this picture the latest, and work out its number and its time."""
        arrival = time.monotonic()
        timestamp = connection.timestamp(picture)
        if self._has_given_frames and self._pace is Pace.CAMERA:
            self._time += arrival - self._arrival
        elif self._has_given_frames:
            self._time += connection.seconds_between(self._timestamp, timestamp)
        self._has_given_frames = True
        self._number += 1
        self._arrival = arrival
        self._timestamp = timestamp

    def _is_stale(self, connection: Connection) -> bool:
        """Return whether the caller is so far behind a source of bursts that the latest picture should be dropped."""
        lag = self._arrival - self._time
        self._least_lag = min(self._least_lag, lag)
        allowed = _LAG_ALLOWED_IN_HLS if connection.format == "hls" else _LAG_ALLOWED
        return self._pace is Pace.BURSTS and len(self._waiting) == FRAMES_AHEAD and lag > self._least_lag + allowed

    def _hand_over(self, frame: Frame) -> None:
        """Queue a frame for the caller, once there is room. A camera's frame replaces any that is still waiting."""
        with self._changed:
            if self._pace is Pace.CAMERA:
                self._waiting.clear()
            self._changed.wait_for(lambda: len(self._waiting) < FRAMES_AHEAD or self._stopped)
            self._waiting.append(frame)
            self._changed.notify_all()

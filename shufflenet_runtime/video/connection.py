"""One opening of a video file, a camera or a stream, and the pictures that come through it."""

import re
import sys
import time
from collections.abc import Iterator
from enum import Enum, auto
from functools import partial
from itertools import chain
from pathlib import Path

import av

from ..addresses import is_url
from ..errors import FileError, InputError
from ..images.reading import MAX_PIXELS
from .pictures import Display
from .sources import is_camera, name_of

STALL = 5.0  # seconds with no data, after which a connection counts as broken
_SLACK = 0.25  # seconds by which a whole file may fall short of its header
_USUAL_RATE = 25  # frames a second, for a stream that states none
_LONGEST_PAUSE = 10.0  # seconds. In formats that may be spliced, a longer jump of the clock is a splice
_MOST_PIXEL_ASPECT = 8
_READ_AHEAD = 0.3  # seconds for which a reply of unstated length is read, to tell a file from a live stream
_LONGEST_BURST = 15.0  # seconds of video that a live stream may send at once
_PYAV_VERSION = int(av.__version__.split(".")[0])
# Before version 19, which needs Python 3.11, PyAV refuses a video whose tags are not UTF-8.
_open_video = av.open if _PYAV_VERSION >= 19 else partial(av.open, metadata_errors="replace")


class Pace(Enum):
    """How a source's frames arrive."""

    FILE = auto()  # as fast as they are taken, until they end
    BURSTS = auto()  # live, but some seconds' worth at a time, as HLS has them
    CAMERA = auto()  # live, one by one


class Connection:
    """An open source."""

    def __init__(self, source: str) -> None:
        if _PYAV_VERSION < 17:
            raise InputError("PyAV before version 17 gives HD video the wrong colours: pip install --upgrade av")
        self._name = name_of(source)
        self._container = _open(source)
        try:
            self._stream = self._video_stream()
        except FileError:
            self.close()
            raise
        self.format = self._container.format.name
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        self.display = Display(min(pixel_aspect, _MOST_PIXEL_ASPECT))
        self.first_packet = b""
        self.frame_seconds = 1 / float(self._stream.guessed_rate or self._stream.average_rate or _USUAL_RATE)
        self._has_no_length = is_url(source) and (self._container.size or 0) <= 0
        self._packets: Iterator[av.Packet] = self._demuxed()
        self.pace = self._pace_of(source)

    def close(self) -> None:
        """Let go of the file, the device or the socket."""
        self._container.close()

    def pictures(self) -> Iterator[av.VideoFrame | None]:
        """Each picture in turn, or None for one that cannot be decoded. Raise if a file is cut short."""
        reached = 0.0
        for packet in self._packets:  # the sound may go on after the pictures
            moment = packet.dts if packet.pts is None else packet.pts
            if moment is not None and packet.time_base:
                reached = max(reached, float((moment + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index != self._stream.index:
                continue
            self.first_packet = self.first_packet or bytes(packet)
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                yield None
        promised = self._stated_seconds()
        if self.pace is Pace.FILE and reached < promised - _SLACK:
            length = reached - (self._container.start_time or 0) / av.time_base
            raise FileError(self._name, f"is cut short: it ends after {length:.1f} of {promised:.1f} seconds")

    def timestamp(self, picture: av.VideoFrame) -> float | None:
        """The source's own time for a picture, in seconds, if it has one."""
        ticks = picture.dts if self.format == "avi" else picture.pts  # AVI stores only the order of decoding
        return None if ticks is None or not self._stream.time_base else float(ticks * self._stream.time_base)

    def seconds_between(self, earlier: float | None, later: float | None) -> float:
        """From one picture's timestamp to the next's. Where the clock is missing or was reset, it is one frame."""
        if earlier is None or later is None or later <= earlier:
            return self.frame_seconds
        may_be_spliced = self._container.format.flags & av.format.Flags.ts_discont.value
        return self.frame_seconds if may_be_spliced and later - earlier > _LONGEST_PAUSE else later - earlier

    def _demuxed(self) -> Iterator[av.Packet]:
        try:
            yield from self._container.demux()
        except av.FFmpegError:
            if not self._has_no_length:
                raise
            # To FFmpeg, the end of a reply of unstated length is an error. The decoder may still hold pictures.
            flush = av.Packet()
            flush.stream = self._stream
            yield flush

    def _video_stream(self) -> av.VideoStream:
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            raise FileError(self._name, "has no video in it that can be decoded")
        codec = stream.codec_context
        if codec.width * codec.height > MAX_PIXELS:
            raise FileError(self._name, f"has more than {MAX_PIXELS:,} pixels in a frame")
        if codec.height <= 720:  # more threads would only take cores from the network
            codec.thread_count = 1
        return stream

    def _pace_of(self, source: str) -> Pace:
        if is_camera(source) or (is_url(source) and self.format == "mpjpeg"):
            return Pace.CAMERA
        if not is_url(source) or self._container.duration:
            return Pace.FILE
        if not source.lower().startswith("http"):
            return Pace.CAMERA
        is_a_playlist = self.format in ("hls", "dash")  # whose size says nothing of the video's
        if not is_a_playlist and (not self._has_no_length or self._comes_all_at_once()):
            return Pace.FILE
        return Pace.CAMERA if self._container.format.flags & av.format.Flags.no_timestamps.value else Pace.BURSTS

    def _comes_all_at_once(self) -> bool:
        """Read ahead for a moment. Only a file ends in that time, or brings more than a stream would have in store."""
        head, seconds, is_file = [], 0.0, True
        deadline = time.monotonic() + _READ_AHEAD
        for packet in self._packets:
            head.append(packet)
            seconds += self.frame_seconds * (packet.stream_index == self._stream.index)
            if seconds > _LONGEST_BURST or time.monotonic() > deadline:
                is_file = seconds > _LONGEST_BURST
                break
        self._packets = chain(head, self._packets)
        return is_file

    def _stated_seconds(self) -> float:
        """When its last frame starts, by its header. It is at most 0 in formats whose length FFmpeg only estimates."""
        frame = 1 / float(self._stream.average_rate or _USUAL_RATE)
        if self.format == "avi":
            return (self._stream.frames - 1) * frame
        if self.format.startswith(("mov", "matroska")):
            return (self._container.duration or 0) / av.time_base - frame
        return 0


def _open(source: str) -> av.container.InputContainer:
    if is_url(source):
        # UDP loses packets, so it is only for cameras without TCP. And by default FFmpeg would gather five seconds
        # of frames before it gave the first.
        options = dict(rtsp_flags="prefer_tcp", analyzeduration="500000")
        return _open_video(source, "r", options=options, timeout=STALL)
    if not is_camera(source):
        if not Path(source).is_file():
            raise FileError(source, "is not a file" if Path(source).exists() else "is missing")
        return _open_video(f"file:{source}", "r")
    if sys.platform == "darwin":
        return av.open(re.sub(r"\D", "", source), "r", "avfoundation", dict(framerate="30"), timeout=STALL)
    if sys.platform == "win32":
        advice = "read the camera with OpenCV, and call on_bgr"
        raise FileError(name_of(source), f"Windows has no camera numbers here; {advice}")
    return av.open(f"/dev/video{source}" if source.isdecimal() else source, "r", "v4l2", timeout=STALL)

"""Opens a video file, a camera or a stream once, and decodes the pictures that come through."""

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
_TALLEST_FOR_ONE_THREAD = 720  # pixels. Up to this, more decoding threads would only take cores from the network
_READ_AHEAD = 0.3  # seconds for which a reply of unstated length is read, to tell a file from a live stream
_LONGEST_BURST = 15.0  # seconds of video that a live stream may send at once
_PYAV_VERSION = int(av.__version__.split(".")[0])
# Before version 19, which needs Python 3.11, PyAV refuses a video whose tags are not UTF-8.
_open_video = av.open if _PYAV_VERSION >= 19 else partial(av.open, metadata_errors="replace")


class Pace(Enum):
    """The ways in which a source's frames can arrive."""

    FILE = auto()  # as fast as they are taken, until they end
    BURSTS = auto()  # live, but some seconds' worth at a time, as HLS has them
    CAMERA = auto()  # live, one by one


class Connection:
    """An open video source.

    Args:
        source: A file's path, a camera's number or device, or a URL.
    """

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
        self.first_packet = b""  # of the video stream, once one has come
        frame_rate = self._stream.guessed_rate or self._stream.average_rate or _USUAL_RATE
        self.frame_seconds = 1 / float(frame_rate)
        self._has_no_length = is_url(source) and (self._container.size or 0) <= 0
        self._packets: Iterator[av.Packet] = self._demuxed()
        self.pace = self._pace_of(source)

    def close(self) -> None:
        """Let go of the file, the device or the socket."""
        self._container.close()

    def pictures(self) -> Iterator[av.VideoFrame | None]:
        """Yield each picture in turn, or None for one that cannot be decoded. Raise if a file is cut short."""
        seconds_reached = 0.0
        for packet in self._packets:
            seconds_reached = max(seconds_reached, _end_of(packet))  # the sound may go on after the pictures
            if packet.stream_index != self._stream.index:
                continue
            if not self.first_packet:
                self.first_packet = bytes(packet)
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                yield None
        self._check_is_complete(seconds_reached)

    def timestamp(self, picture: av.VideoFrame) -> float | None:
        """Return the source's own time for a picture, in seconds, or None if it has none."""
        ticks = picture.dts if self.format == "avi" else picture.pts  # AVI stores only the order of decoding
        if ticks is None or not self._stream.time_base:
            return None
        return float(ticks * self._stream.time_base)

    def seconds_between(self, earlier: float | None, later: float | None) -> float:
        """Return the time from one picture to the next. Where the clock is missing or was reset, it is one frame's.

        Args:
            earlier: The first picture's timestamp, if it has one.
            later: The next picture's.
        """
        if earlier is None or later is None or later <= earlier:
            return self.frame_seconds
        pause = later - earlier
        is_splice = pause > _LONGEST_PAUSE and self._format_has(av.format.Flags.ts_discont)
        return self.frame_seconds if is_splice else pause

    def _format_has(self, flag: av.format.Flags) -> bool:
        return bool(self._container.format.flags & flag.value)

    def _check_is_complete(self, seconds_reached: float) -> None:
        """Raise ``FileError`` if a file has ended sooner than its header says."""
        stated = self._stated_seconds()
        if self.pace is Pace.FILE and seconds_reached < stated - _SLACK:
            start = (self._container.start_time or 0) / av.time_base
            length = seconds_reached - start
            raise FileError(self._name, f"is cut short: it ends after {length:.1f} of {stated:.1f} seconds")

    def _demuxed(self) -> Iterator[av.Packet]:
        """Yield the packets of all the source's streams."""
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
        if codec.height <= _TALLEST_FOR_ONE_THREAD:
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
        if self._format_has(av.format.Flags.no_timestamps):
            return Pace.CAMERA
        return Pace.BURSTS

    def _comes_all_at_once(self) -> bool:
        """Read ahead for a moment, and return whether the source behaves as a file.

        Only a file ends in that time, or brings more video than a live stream would have in store.
        """
        deadline = time.monotonic() + _READ_AHEAD
        packets_read = []
        video_seconds = 0.0
        is_file = True
        for packet in self._packets:
            packets_read.append(packet)
            if packet.stream_index == self._stream.index:
                video_seconds += self.frame_seconds
            if video_seconds > _LONGEST_BURST:
                break
            if time.monotonic() > deadline:
                is_file = False
                break
        self._packets = chain(packets_read, self._packets)
        return is_file

    def _stated_seconds(self) -> float:
        """Return when the last frame starts, by the header. It is at most 0 where FFmpeg only estimates the length."""
        frame_seconds = 1 / float(self._stream.average_rate or _USUAL_RATE)
        if self.format == "avi":
            return (self._stream.frames - 1) * frame_seconds
        if self.format.startswith(("mov", "matroska")):
            return (self._container.duration or 0) / av.time_base - frame_seconds
        return 0


def _end_of(packet: av.Packet) -> float:
    """Return the time at which a packet ends, in seconds, or 0 if it has no time."""
    start = packet.dts if packet.pts is None else packet.pts
    if start is None or not packet.time_base:
        return 0.0
    duration = packet.duration or 0
    return float((start + duration) * packet.time_base)


def _open(source: str) -> av.container.InputContainer:
    if is_url(source):
        # UDP loses packets, so it is only for cameras without TCP. And by default FFmpeg would gather five seconds
        # of frames before it gave the first.
        options = dict(rtsp_flags="prefer_tcp", analyzeduration="500000")
        return _open_video(source, "r", options=options, timeout=STALL)
    if is_camera(source):
        return _open_camera(source)
    if not Path(source).is_file():
        raise FileError(source, "is not a file" if Path(source).exists() else "is missing")
    return _open_video(f"file:{source}", "r")


def _open_camera(source: str) -> av.container.InputContainer:
    if sys.platform == "darwin":
        number = re.sub(r"\D", "", source)
        return av.open(number, "r", "avfoundation", dict(framerate="30"), timeout=STALL)
    if sys.platform == "win32":
        advice = "read the camera with OpenCV, and call on_bgr"
        raise FileError(name_of(source), f"Windows has no camera numbers here; {advice}")
    device = f"/dev/video{source}" if source.isdecimal() else source
    return av.open(device, "r", "v4l2", timeout=STALL)

"""Predicting on videos: a line of JSON for each frame, and a drawn copy. A file that was stopped can be finished."""

import json
import re
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue

import av
import numpy as np
from tqdm import tqdm

from shufflenet_runtime.addresses import is_url
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.video.reading import frames
from shufflenet_runtime.video.sources import is_camera, name_of

from ..errors import FileError
from .results_file import is_older

FOLDER = "videos"
_TIME_TO_CLOSE = 2.0  # seconds that a live source gets to finish its files, once it is told to stop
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


class VideoJob:
    """One source, and its results: ``NAME.jsonl``, and ``NAME.mp4`` with ``pictures``. Both stay whole if it stops."""

    def __init__(self, source: str, results: Path, pictures: bool) -> None:
        self.source = source
        self.results = results
        self._drawn = results.with_suffix(".mp4") if pictures else None
        self._unfinished = results.with_name(f".{results.stem}.unfinished")  # a marker
        self._drawn_earlier = results.with_name(f".{results.stem}.earlier.mp4")

    def run(self, model: Pipeline, stop: threading.Event) -> None:
        """Predict on the frames that have no results yet. Raise at the end if some were damaged."""
        earlier = self._earlier_lines()
        if earlier and not self._unfinished.exists():
            return
        classes, damage = model.classes, list[FileError]()
        with ExitStack() as stack:
            drawn = self._redrawn(earlier, stack) if earlier else None
            first = json.loads(earlier[-1])["frame"] + 1 if earlier else 0
            stream = stack.enter_context(closing(model.stream(self.source, first_frame=first, on_damage=damage.append)))
            lines = None
            for frame, result in tqdm(stream, name_of(self.source), unit="frame", leave=False, disable=None):
                if lines is None:  # only now, so that a source that cannot be read leaves nothing
                    self._begin(earlier)
                    lines = stack.enter_context(self.results.open("a", buffering=1))
                    drawn = drawn or self._new_drawn(stack)
                record = dict(frame=frame.number, time=round(frame.time, 4)) | result.to_json(classes)
                lines.write(json.dumps(record) + "\n")
                if drawn:
                    drawn.add(result.draw(frame.rgb, classes), frame.time)
                if stop.is_set():
                    return
        if damage:  # it stays unfinished, so that a rerun says so again
            raise damage[0]
        self._unfinished.unlink(missing_ok=True)

    def _begin(self, earlier: Sequence[str]) -> None:
        self.results.parent.mkdir(parents=True, exist_ok=True)
        if not is_live(self.source):
            self._unfinished.touch()
        with self.results.open("a") as file:
            file.truncate(sum(map(len, earlier)))

    def _new_drawn(self, stack: ExitStack) -> DrawnVideo | None:
        return stack.enter_context(closing(DrawnVideo(self._drawn))) if self._drawn else None

    def _earlier_lines(self) -> list[str]:
        """The whole lines of an earlier attempt, unless the video has changed since."""
        with suppress(OSError):
            if is_older(Path(self.source), self.results):
                lines = self.results.read_bytes().decode().splitlines(keepends=True)
                return [line for line in lines if line.endswith("\n")]
        return []

    def _redrawn(self, lines: list[str], stack: ExitStack) -> DrawnVideo | None:
        """Start the drawn copy again, with the frames that it had. ``lines`` is cut to those, as a kill loses some."""
        if self._drawn is None:
            return None
        if self._drawn.exists() and not self._drawn_earlier.exists():
            self._drawn.rename(self._drawn_earlier)
        drawn, copied = self._new_drawn(stack), 0
        assert drawn is not None
        with suppress(FileError), closing(frames(self._drawn_earlier, on_damage=lambda damage: None)) as pictures:
            for line, frame in zip(lines, pictures, strict=False):
                drawn.add(frame.rgb, json.loads(line)["time"])
                copied += 1
        del lines[copied:]
        self._drawn_earlier.unlink(missing_ok=True)
        return drawn


def is_live(source: str) -> bool:
    """Whether it may never end."""
    return is_url(source) or is_camera(source)


def predict_videos(
    model: Pipeline, sources: Sequence[str], out: Path, pictures: bool, on_failure: Callable[[FileError], None]
) -> Generator[VideoJob, None, None]:
    """Run every source, and yield each that comes to its end. Live ones run side by side, and files one by one."""
    jobs = _jobs_for(sources, out / FOLDER, pictures)
    live = [job for job in jobs if is_live(job.source)]
    files = [job for job in jobs if not is_live(job.source)]
    stop = threading.Event()
    ended = SimpleQueue[VideoJob | BaseException]()

    def run(queue: Sequence[VideoJob]) -> None:
        for job in queue:
            try:
                job.run(model, stop)
                ended.put(job)
            except BaseException as error:
                ended.put(error)
            if stop.is_set():
                return

    threads = [threading.Thread(target=run, args=[queue], daemon=True) for queue in (files, *([job] for job in live))]
    try:
        for thread in threads:
            thread.start()
        for _ in jobs:
            outcome = _next_in(ended)
            if isinstance(outcome, VideoJob):
                yield outcome
            elif isinstance(outcome, FileError):
                on_failure(outcome)
            else:
                raise outcome
    finally:
        stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_TIME_TO_CLOSE)


def _next_in(queue: SimpleQueue[VideoJob | BaseException]) -> VideoJob | BaseException:
    while True:
        with suppress(Empty):
            return queue.get(timeout=0.1)  # a wait with no end would not see Ctrl-C everywhere


def _jobs_for(sources: Sequence[str], folder: Path, pictures: bool) -> list[VideoJob]:
    """A file's name depends only on the command, so that a rerun finds its results. A live source gets a new one."""
    present = {file.stem.casefold() for file in folder.glob("*")}
    taken: set[str] = set()
    jobs = []
    for source in sorted(dict.fromkeys(sources), key=is_live):
        if is_live(source):
            stem = re.sub(r"\W+", "_", name_of(source)).strip("_")
            taken |= present
        else:
            stem = Path(source).stem[:100]
        names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        jobs.append(VideoJob(source, folder / f"{name}.jsonl", pictures))
    return jobs

"""Predicting on videos: a line of JSON for each frame, and a drawn copy. A file that was stopped can be finished."""

import json
import re
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue

from tqdm import tqdm

from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.video.reading import frames
from shufflenet_runtime.video.sources import VideoSource, is_live, name_of

from ..errors import FileError
from .drawn_video import DrawnVideo
from .names import UniqueNames
from .results_file import is_older

FOLDER = "videos"
_LONGEST_STEM = 100  # characters
_TIME_TO_CLOSE = 2.0  # seconds that a live source gets to finish its files, once it is told to stop


class VideoJob:
    """Runs a model on one source. Its files stay whole if it is stopped.

    Args:
        source: A file, a camera's number or a URL.
        results: The ``.jsonl`` file, which gets a line for each frame.
        pictures: Whether to write a drawn copy too, as an ``.mp4`` beside that file.
    """

    def __init__(self, source: VideoSource, results: Path, pictures: bool) -> None:
        self.source = source
        self.results = results
        self._pictures = pictures
        self._drawn_file = results.with_suffix(".mp4")
        self._earlier_drawn_file = results.with_name(f".{results.stem}.earlier.mp4")
        self._unfinished_marker = results.with_name(f".{results.stem}.unfinished")

    def run(self, model: Pipeline, stop: threading.Event) -> None:
        """Predict on the frames without results, until ``stop`` is set. Raise at the end if some were damaged."""
        earlier_lines = self._earlier_lines()
        if earlier_lines and not self._unfinished_marker.exists():
            return
        classes = model.classes
        damage: list[FileError] = []
        with ExitStack() as stack:
            drawn = None
            if earlier_lines and self._pictures:
                # An MP4 cannot be appended to, so its frames are copied. A kill may have lost the last few.
                self._set_drawn_file_aside()
                drawn = stack.enter_context(closing(DrawnVideo(self._drawn_file)))
                frames_copied = self._copy_earlier_frames(earlier_lines, drawn)
                earlier_lines = earlier_lines[:frames_copied]

            first_frame = json.loads(earlier_lines[-1])["frame"] + 1 if earlier_lines else 0
            stream = model.stream(self.source, first_frame=first_frame, on_damage=damage.append)
            stack.enter_context(closing(stream))
            lines_file = None
            for frame, result in tqdm(stream, name_of(self.source), unit="frame", leave=False, disable=None):
                if lines_file is None:  # only now, so that a source that cannot be read leaves no files
                    self._start_results(earlier_lines)
                    lines_file = stack.enter_context(self.results.open("a", buffering=1))
                    if self._pictures and drawn is None:
                        drawn = stack.enter_context(closing(DrawnVideo(self._drawn_file)))
                record = dict(frame=frame.number, time=round(frame.time, 4)) | result.to_json(classes)
                lines_file.write(json.dumps(record) + "\n")
                if drawn:
                    drawn.add(result.draw(frame.rgb, classes), frame.time)
                if stop.is_set():
                    return
        if damage:  # the marker stays, so that a rerun reports the damage again
            raise damage[0]
        self._unfinished_marker.unlink(missing_ok=True)

    def _earlier_lines(self) -> list[str]:
        """Return the whole lines of an earlier attempt, unless the video has changed since."""
        with suppress(OSError):
            if is_older(Path(str(self.source)), self.results):
                lines = self.results.read_bytes().decode().splitlines(keepends=True)
                return [line for line in lines if line.endswith("\n")]
        return []

    def _start_results(self, earlier_lines: Sequence[str]) -> None:
        """Mark a file as unfinished, and cut its results down to the lines that are kept."""
        self.results.parent.mkdir(parents=True, exist_ok=True)
        if not is_live(self.source):
            self._unfinished_marker.touch()
        with self.results.open("a") as file:
            file.truncate(sum(len(line) for line in earlier_lines))

    def _set_drawn_file_aside(self) -> None:
        """Rename the earlier drawn copy. If one is aside already, copying it was stopped, and it is the whole one."""
        if self._drawn_file.exists() and not self._earlier_drawn_file.exists():
            self._drawn_file.rename(self._earlier_drawn_file)

    def _copy_earlier_frames(self, lines: Sequence[str], drawn: DrawnVideo) -> int:
        """Move a frame for each line from the earlier drawn copy to the new one. Return how many it had."""
        copied = 0
        with suppress(FileError), closing(frames(self._earlier_drawn_file, on_damage=lambda damage: None)) as earlier:
            for line, frame in zip(lines, earlier, strict=False):
                drawn.add(frame.rgb, json.loads(line)["time"])
                copied += 1
        self._earlier_drawn_file.unlink(missing_ok=True)
        return copied


Outcome = VideoJob | BaseException  # a job that came to its end, or what stopped it


def predict_videos(
    model: Pipeline, sources: Sequence[VideoSource], out: Path, pictures: bool, on_failure: Callable[[FileError], None]
) -> Generator[VideoJob, None, None]:
    """Run every source, and yield each that comes to its end. Live ones run side by side, and files one by one.

    Args:
        model: What to run.
        sources: Files, cameras' numbers and URLs.
        out: The job's output folder.
        pictures: Whether to write a drawn copy of each.
        on_failure: Is called with the error of each source that fails. The others go on.
    """
    file_jobs, live_jobs = _jobs_for(sources, out / FOLDER, pictures)
    stop = threading.Event()
    outcomes = SimpleQueue[Outcome]()

    def run_in_turn(jobs: Sequence[VideoJob]) -> None:
        for job in jobs:
            try:
                job.run(model, stop)
                outcomes.put(job)
            except BaseException as error:
                outcomes.put(error)
            if stop.is_set():
                return

    jobs_by_thread = [file_jobs] + [[job] for job in live_jobs]
    threads = [threading.Thread(target=run_in_turn, args=[jobs], daemon=True) for jobs in jobs_by_thread]
    try:
        for thread in threads:
            thread.start()
        for _ in range(len(file_jobs) + len(live_jobs)):
            outcome = _wait_for_next(outcomes)
            if isinstance(outcome, VideoJob):
                yield outcome
            elif isinstance(outcome, FileError):
                on_failure(outcome)
            else:
                raise outcome
    finally:
        stop.set()
        for thread in threads:
            if thread.is_alive():
                thread.join(_TIME_TO_CLOSE)


def _wait_for_next(outcomes: SimpleQueue[Outcome]) -> Outcome:
    while True:
        with suppress(Empty):
            return outcomes.get(timeout=0.1)  # on some systems, a wait with no end does not see Ctrl-C


def _jobs_for(sources: Sequence[VideoSource], folder: Path, pictures: bool) -> tuple[list[VideoJob], list[VideoJob]]:
    """Return the jobs of the files, and those of the live sources."""
    distinct_sources = list(dict.fromkeys(sources))
    names = UniqueNames()

    def job_for(source: VideoSource, stem: str) -> VideoJob:
        return VideoJob(source, folder / f"{names.claim(stem)}.jsonl", pictures)

    # A file's name depends only on the command, so that a rerun finds its results.
    file_jobs = []
    for source in distinct_sources:
        if not is_live(source):
            stem = Path(str(source)).stem[:_LONGEST_STEM]
            file_jobs.append(job_for(source, stem))

    # A live source cannot be continued, so it gets a name that no earlier recording has.
    names.reserve(file.stem for file in folder.glob("*"))
    live_jobs = []
    for source in distinct_sources:
        if is_live(source):
            stem = re.sub(r"\W+", "_", name_of(source)).strip("_")
            live_jobs.append(job_for(source, stem))
    return file_jobs, live_jobs

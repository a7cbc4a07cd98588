"""Writing ``predictions.json``, which is whole JSON after every image.

The file is an opening, a line for each image, and an ending::

    {"job": "...", "classes": [...],
    "images": [
    {"image": "a.jpg", ...},
    {"image": "b.jpg", ...}
    ],
    "failed": [], "finished": false}

Each new line is written over the ending, with a new ending after it. Writing the JSON only when the job stops would
fail just when it matters: a full disk has no room for it, and a killed process has no time.
"""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..atomic import exclusively, write_atomically
from ..errors import FileError

NAME = "predictions.json"
_LINES_OF_OPENING = 2
Record = dict[str, object]


def has_work_left(folder: Path, job: str) -> bool:
    """Return whether the folder holds this job's results, and it was stopped or some images failed."""
    signature = _signature(job)
    ending_of_success = _ending(finished=True)
    with contextlib.suppress(OSError), (folder / NAME).open("rb") as file:
        if file.read(len(signature)) == signature:
            file.seek(-len(ending_of_success), os.SEEK_END)
            return file.read() != ending_of_success
    return False


def is_older(source: Path, results: Path) -> bool:
    """Return whether the source has been left alone since its results were written."""
    status = source.stat()
    # Moving or copying a file can keep its date of modification, but not its date of status change.
    last_change = max(status.st_mtime_ns, status.st_ctime_ns)
    return last_change <= results.stat().st_mtime_ns


class ResultsFile:
    """A job's open ``predictions.json``. It keeps an earlier attempt's records of images that have not changed.

    Args:
        folder: Where the file is, or is to be.
        job: The job's digest.
        classes: The model's class names.
    """

    def __init__(self, folder: Path, job: str, classes: Sequence[str]) -> None:
        self.path = folder / NAME
        self.failures: list[FileError] = []
        self.done: set[tuple[str, int | None]] = set()  # each image and page that an earlier attempt finished

        lines = self._keep_earlier_records()
        self.count = len(lines)
        opening = _signature(job) + f'"classes": {json.dumps(list(classes))},\n"images": ['.encode()
        content = opening + b",".join(b"\n" + line for line in lines)
        write_atomically(self.path, content + _ending())
        self._ending_offset = len(content)
        self._file = self.path.open("r+b", buffering=0)

    def add(self, record: Record) -> None:
        """Append one image's record, and leave the file as whole JSON."""
        separator = b",\n" if self.count else b"\n"
        line = separator + json.dumps(record).encode()
        self._replace_ending(line + _ending())
        self._ending_offset += len(line)
        self.count += 1

    def close(self, finished: bool) -> None:
        """Write the failures and whether the job ran to its end, and close the file."""
        with self._file:
            self._replace_ending(_ending(self.failures, finished))

    def _keep_earlier_records(self) -> list[bytes]:
        """Return the lines of an earlier attempt that still hold, and put their images in ``done``."""
        if not self.path.exists():
            return []
        kept = []
        for line in self.path.read_bytes().splitlines()[_LINES_OF_OPENING:]:
            line = line.removesuffix(b",")
            # This passes over the ending, a line that a crash cut short, and an image that has gone.
            with contextlib.suppress(ValueError, OSError):
                record = json.loads(line)
                if is_older(Path(record["image"]), self.path):
                    self.done.add((record["image"], record.get("page")))
                    kept.append(line)
        return kept

    def _replace_ending(self, content: bytes) -> None:
        """Write over the ending. If that fails, put the plain ending back, which needs no new room on the disk."""
        try:
            self._write_after_records(content)
        except OSError as error:
            self._write_after_records(_ending())
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def _write_after_records(self, content: bytes) -> None:
        self._file.seek(self._ending_offset)
        while content:
            written = self._file.write(content)
            content = content[written:]
        self._file.truncate()


@contextlib.contextmanager
def open_results(folder: Path, job: str, classes: Sequence[str]) -> Iterator[ResultsFile]:
    """Lock the folder and open its results file. The file says that the job finished only if the whole block ran."""
    with exclusively(folder):
        results = ResultsFile(folder, job, classes)
        finished = False
        try:
            yield results
            finished = True
        finally:
            results.close(finished)


def _signature(job: str) -> bytes:
    """Return the file's first bytes. ``data/own_results.py`` recognises an output folder by them."""
    return f'{{"job": "{job}", '.encode()


def _ending(failures: Sequence[FileError] = (), finished: bool = False) -> bytes:
    """Return all that follows the last record."""
    failed = [dict(image=failure.file, cause=failure.cause) for failure in failures]
    return f'\n],\n"failed": {json.dumps(failed)}, "finished": {json.dumps(finished)}}}\n'.encode()

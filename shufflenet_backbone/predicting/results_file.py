"""``predictions.json``, which is whole JSON after every image, so that a rerun can finish the job."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..atomic import exclusively, write_atomically
from ..errors import FileError

NAME = "predictions.json"
Record = dict[str, object]


def _opening(job: str) -> bytes:
    return f'{{"job": "{job}", '.encode()


def _ending(failures: Sequence[FileError] = (), finished: bool = False) -> bytes:
    failed = json.dumps([dict(image=failure.file, cause=failure.cause) for failure in failures])
    return f'\n],\n"failed": {failed}, "finished": {json.dumps(finished)}}}\n'.encode()


def has_work_left(folder: Path, job: str) -> bool:
    """Whether the folder holds this job's results, and it was stopped or some images failed."""
    with contextlib.suppress(OSError), (folder / NAME).open("rb") as file:
        if file.read(len(_opening(job))) == _opening(job):
            file.seek(-len(done := _ending(finished=True)), 2)
            return file.read() != done
    return False


def is_older(source: Path, results: Path) -> bool:
    """Whether the source has been left alone since its results were written. Moving or copying can keep its date."""
    status = source.stat()
    return max(status.st_mtime_ns, status.st_ctime_ns) <= results.stat().st_mtime_ns


class ResultsFile:
    """Each image has a line of its own. ``done`` are the images that an earlier attempt finished."""

    def __init__(self, folder: Path, job: str, classes: Sequence[str]) -> None:
        self.path, self.done, lines = folder / NAME, set[tuple[str, int | None]](), []
        for line in self.path.read_bytes().splitlines()[2:] if self.path.exists() else ():
            with contextlib.suppress(ValueError, OSError):  # the ending, or a line that a crash cut short
                record = json.loads(line := line.removesuffix(b","))
                if is_older(Path(record["image"]), self.path):
                    self.done.add((record["image"], record.get("page")))
                    lines.append(line)
        self.failures: list[FileError] = []
        body = _opening(job) + f'"classes": {json.dumps(list(classes))},\n"images": ['.encode()
        body += b",".join(b"\n" + line for line in lines)
        write_atomically(self.path, body + _ending())
        self._file, self._length, self.count = self.path.open("r+b", buffering=0), len(body), len(lines)

    def add(self, record: Record) -> None:
        """Append one image's record, and leave the file as whole JSON."""
        line = b",\n"[not self.count :] + json.dumps(record).encode()
        self._write_end(line + _ending())
        self._length, self.count = self._length + len(line), self.count + 1

    def close(self, finished: bool) -> None:
        """Write the failures and whether the job ran to its end, and close the file."""
        with self._file:
            self._write_end(_ending(self.failures, finished))

    def _write_end(self, content: bytes) -> None:
        try:
            self._overwrite(content)
        except OSError as error:
            self._overwrite(_ending())  # which needs no new room on a full disk
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def _overwrite(self, content: bytes) -> None:
        self._file.seek(self._length)
        while content:
            content = content[self._file.write(content) :]
        self._file.truncate()


@contextlib.contextmanager
def job_in(folder: Path, job: str, classes: Sequence[str]) -> Iterator[ResultsFile]:
    """Hold the folder for a job. Its file says that it is finished only if the whole block ran."""
    with exclusively(folder):
        results, finished = ResultsFile(folder, job, classes), False
        try:
            yield results
            finished = True
        finally:
            results.close(finished)

"""A survey decodes each image once before a run, to learn its damage, size, bit depth and fingerprint."""

import contextlib
import hashlib
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import platformdirs
from mmengine.dist import is_main_process
from tqdm import tqdm

from shufflenet_runtime.cores import usable_cores
from shufflenet_runtime.images import tones
from shufflenet_runtime.images.reading import decode, page_count

from ..atomic import write_atomically
from ..errors import FileError
from . import fingerprints
from .file_names import origin_of
from .problems import Problems
from .repeats import equal_pairs

SURVEY = np.dtype(
    [
        *fingerprints.PRINT.descr,
        ("layout", "<u8", 4),  # a coarse sketch, which pictures of one scene share
        ("size", "i4", 2),  # width and height, upright; zeros for a file that cannot be read
        ("orientation", "?", 3),
        ("range", "f4", 2),  # of the values of an image with over 8 bits; otherwise NaN
        ("frames", "i4"),
        ("subject", "<u8"),  # who or what it shows, where no one of those may be on both sides of a split; or 0
        ("stamp", "i8"),  # changes whenever the file does
    ]
)
_VERSION = 4  # raise it when decoding or fingerprints change
_WORTH_KEEPING = 1.0  # seconds. A survey that is quicker is not cached
_IN_FLIGHT = 1024  # files that are handed to the threads at once

Item = TypeVar("Item")
Finding = TypeVar("Finding")


def survey(paths: Sequence[str], problems: Problems, cache_key: str) -> np.ndarray:
    """Return a row of ``SURVEY`` for each image. Files that have not changed since the last time are not read again.

    Args:
        paths: The images.
        problems: Where to report those that cannot be read.
        cache_key: What tells this set of images from others in the user's cache folder.
    """
    cache_name = hashlib.sha256(os.fsencode(f"{_VERSION} {cache_key}")).hexdigest()[:20]
    cache = platformdirs.user_cache_path("shufflenet_backbone") / f"survey_{cache_name}.npz"
    stamps = np.array([_stamp(path) for path in paths], np.int64)
    rows = _cached_rows(cache, stamps)

    start = time.monotonic()
    unread = np.flatnonzero(rows["size"][:, 0] == 0).tolist()
    findings = examine_all(_examine, [paths[index] for index in unread], problems, "images")
    for index, row in zip(unread, findings, strict=True):
        if row is not None:
            rows[index] = row
    rows["stamp"] = stamps
    rows["origin"] = [origin_of(path) for path in paths]
    for index in np.flatnonzero(rows["frames"] > 1).tolist():
        problems.note(paths[index], f"has {rows['frames'][index]:,} frames, and all but the first are passed over")
    if time.monotonic() - start > _WORTH_KEEPING:
        _write_cache(cache, rows)
    return rows


def _cached_rows(cache: Path, stamps: np.ndarray) -> np.ndarray:
    """Return the cached row for each of the stamps, or zeros where there is none."""
    rows = np.zeros(len(stamps), SURVEY)
    with contextlib.suppress(Exception), np.load(cache) as stored:  # whatever is wrong with it only costs time
        cached = stored["rows"]
        unchanged, places_in_cache = equal_pairs(stamps, cached["stamp"])
        rows[unchanged] = cached[places_in_cache]
    return rows


def _write_cache(cache: Path, rows: np.ndarray) -> None:
    content = io.BytesIO()
    np.savez(content, rows=rows)
    with contextlib.suppress(OSError):
        cache.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cache, content.getvalue())


def examine_all(
    examine: Callable[[Item], Finding], items: Sequence[Item], problems: Problems, kind: str
) -> Iterator[Finding | None]:
    """Examine files on every core with a progress bar, and yield the findings in order. A refused file gives None.

    Args:
        examine: Returns the finding for one item, or raises ``FileError`` to refuse it.
        items: What to examine.
        problems: Where to report the refusals.
        kind: What the progress bar calls the items, such as "images".
    """

    def attempt(item: Item) -> Finding | FileError:
        try:
            return examine(item)
        except FileError as error:
            return error

    def outcomes(pool: ThreadPoolExecutor) -> Iterator[Finding | FileError]:
        for start in range(0, len(items), _IN_FLIGHT):
            yield from pool.map(attempt, items[start : start + _IN_FLIGHT])

    hidden = None if is_main_process() else True  # with None, tqdm shows the bar only on a terminal
    with ThreadPoolExecutor(usable_cores()) as pool:
        for outcome in tqdm(outcomes(pool), f"Checking {kind}", len(items), leave=False, delay=2, disable=hidden):
            if isinstance(outcome, FileError):
                problems.refuse(outcome.file, outcome.cause)
                yield None
            else:
                yield outcome


def _stamp(path: str) -> int:
    """Return a number that changes whenever the file does, or zero if the file is not there."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _examine(path: str) -> tuple[object, ...]:
    """Return an image's row of ``SURVEY``. What does not follow from the file's content is left at zero."""
    image = decode(path, least_side=2 * fingerprints.SIDE, bgr=True)
    detail, tint, tone, layout = fingerprints.describe(image.pixels())
    digest = int.from_bytes(hashlib.sha256(Path(path).read_bytes()).digest()[:8], "little")
    value_range = (np.nan, np.nan) if image.colours.dtype == np.uint8 else tones.value_range(image.colours)
    frames = 1 if path.lower().endswith((".jpg", ".jpeg")) else page_count(path)
    orientation = tuple(image.orientation)
    origin = subject = stamp = 0
    return digest, detail, tint, tone, origin, layout, image.size, orientation, value_range, frames, subject, stamp

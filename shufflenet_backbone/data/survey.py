"""Decoding each image once before a run, for its damage, size, bit depth and fingerprint."""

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
        ("layout", "<u8", 4),
        ("size", "i4", 2),  # width and height, upright; zeros for a file that cannot be read
        ("orientation", "?", 3),
        ("range", "f4", 2),  # of the values of an image with over 8 bits; otherwise NaN
        ("frames", "i4"),
        ("subject", "<u8"),  # who or what it shows, where no one of those may be on both sides of a split; or 0
        ("stamp", "i8"),  # changes whenever the file does
    ]
)
_VERSION = 4  # raise it when decoding or fingerprints change
_WORTH_KEEPING = 1.0  # seconds
_IN_FLIGHT = 1024

Item = TypeVar("Item")
Finding = TypeVar("Finding")


def survey(paths: Sequence[str], problems: Problems, cache_key: str) -> np.ndarray:
    """A row of ``SURVEY`` for each file. Those that have not changed since the last time are not read again."""
    name = hashlib.sha256(os.fsencode(f"{_VERSION} {cache_key}")).hexdigest()[:20]
    cache = platformdirs.user_cache_path("shufflenet_backbone") / f"survey_{name}.npz"
    rows, stamps = np.zeros(len(paths), SURVEY), np.array([_stamp(path) for path in paths], np.int64)
    with contextlib.suppress(Exception), np.load(cache) as stored:  # whatever is wrong with it only costs time
        earlier = stored["rows"]
        same, places = equal_pairs(stamps, earlier["stamp"])
        rows[same] = earlier[places]

    start, unread = time.monotonic(), np.flatnonzero(rows["size"][:, 0] == 0).tolist()
    for index, row in zip(unread, examine_all(_examine, [paths[i] for i in unread], problems, "images"), strict=True):
        if row is not None:
            rows[index] = row
    rows["stamp"], rows["origin"] = stamps, [origin_of(path) for path in paths]
    for index in np.flatnonzero(rows["frames"] > 1).tolist():
        problems.note(paths[index], f"has {rows['frames'][index]:,} frames, and all but the first are passed over")
    if time.monotonic() - start > _WORTH_KEEPING:
        np.savez(content := io.BytesIO(), rows=rows)
        with contextlib.suppress(OSError):
            cache.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(cache, content.getvalue())
    return rows


def examine_all(
    examine: Callable[[Item], Finding], items: Sequence[Item], problems: Problems, kind: str
) -> Iterator[Finding | None]:
    """Examine files on every core, with a progress bar. One that is refused is reported, and gives None."""

    def attempt(item: Item) -> Finding | FileError:
        try:
            return examine(item)
        except FileError as error:
            return error

    hidden = None if is_main_process() else True
    with ThreadPoolExecutor(usable_cores()) as pool:
        batches = (pool.map(attempt, items[at : at + _IN_FLIGHT]) for at in range(0, len(items), _IN_FLIGHT))
        findings = (finding for batch in batches for finding in batch)
        for finding in tqdm(findings, f"Checking {kind}", len(items), leave=False, delay=2, disable=hidden):
            if isinstance(finding, FileError):
                problems.refuse(finding.file, finding.cause)
            yield None if isinstance(finding, FileError) else finding


def _stamp(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return 0
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _examine(path: str) -> tuple[object, ...]:
    image = decode(path, least_side=2 * fingerprints.SIDE, bgr=True)
    detail, tint, tone, layout = fingerprints.describe(image.pixels())
    digest = int.from_bytes(hashlib.sha256(Path(path).read_bytes()).digest()[:8], "little")
    values = (np.nan, np.nan) if image.colours.dtype == np.uint8 else tones.value_range(image.colours)
    frames = 1 if path.lower().endswith((".jpg", ".jpeg")) else page_count(path)
    return digest, detail, tint, tone, 0, layout, image.size, tuple(image.orientation), values, frames, 0, 0

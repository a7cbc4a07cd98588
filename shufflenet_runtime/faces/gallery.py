"""The identities that a recogniser knows. It is biometric data: names and embeddings, and no pictures."""

import io
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import FileError, InputError, local_path
from .private_files import locked, replace_privately

FORMAT_VERSION = 1
MOST_ENTRIES = 1_000_000
LONGEST_NAME = 200  # characters
_MOST_BYTES = 4 << 30


_changing = threading.RLock()  # so that no thread sees one gallery's names beside another's vectors


@contextmanager
def _changing_alone() -> Iterator[None]:
    with _changing:
        yield


class _Stored(NamedTuple):
    """A gallery's file, as it was when it was last read or written."""

    stamp: tuple[int, ...]
    names: list[str]
    vectors: np.ndarray


@dataclass
class Gallery:
    """An entry for each enrolled photo. One that came from a file follows the changes that others make to that file."""

    weights_digest: str  # of the model that made it
    face_detector: bytes  # its ONNX file, so that faces are always aligned alike. Empty where whole images are compared
    names: list[str] = field(default_factory=list)
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    _files: dict[Path, _Stored] = field(default_factory=dict, repr=False, compare=False)  # that it follows

    @classmethod
    def read(cls, path: str | Path) -> "Gallery":
        """Raise ``FileError`` unless the file is a whole gallery."""
        if not Path(path).is_file():
            raise FileError(path, "no such gallery; `shufflenet enrol` makes one")
        stamp = _stamp(Path(path))  # first, so that a change during the reading is noticed later
        try:
            with np.load(path) as stored:
                if sum(member.file_size for member in stored.zip.infolist()) > min(
                    Path(path).stat().st_size, _MOST_BYTES
                ):
                    raise ValueError("it unpacks to more than its size")
                if (version := stored["format_version"].item()) != FORMAT_VERSION:
                    raise FileError(path, f"has format version {version!r}; upgrade shufflenet-runtime to read it")
                names, vectors = stored["names"].tobytes().decode().splitlines(), stored["vectors"].astype(np.float32)
                if vectors.ndim != 2 or len(names) != len(vectors) or not np.isfinite(vectors).all():
                    raise ValueError("its names and vectors do not match")
                origin = {Path(path).absolute(): _Stored(stamp, names, vectors)}
                return cls(str(stored["weights_digest"]), stored["face_detector"].tobytes(), [*names], vectors, origin)
        except (FileError, PermissionError):
            raise
        except Exception:  # a damaged archive can raise nearly anything
            raise FileError(path, "is damaged, or is not a gallery") from None

    def write(self, path: str | Path) -> None:
        """Replace the file in one step. Only its owner can read it.

        What others have changed since the gallery read or wrote that file is kept: whoever was removed stays so.
        """
        file = local_path(path).resolve()  # no copy stays behind a link
        with locked(file), _changing:
            self._catch_up()
            replace_privately(file, self._as_bytes())
            self._files[Path(path).absolute()] = _Stored(_stamp(file), [*self.names], self.vectors)

    def will_be_at(self, path: Path) -> None:
        """Say where a new, empty gallery is going. If someone else starts one there first, ``write`` adds to that."""
        self._files[path.absolute()] = _Stored((), [], self.vectors)

    def latest_entries(self) -> tuple[list[str], np.ndarray]:
        """The names and their vectors, once any change to its files has been taken in. Raise if those have all gone."""
        with _changing:
            if not self._catch_up() and self._files:
                raise FileError(next(iter(self._files)), "has been deleted, so no one can be named")
            return self.names, self.vectors

    def _catch_up(self) -> bool:
        """Take in what others have changed in this gallery's files, and return whether any of them still exists."""
        present = [path for path in self._files if path.exists()]
        for path in present:
            before = self._files[path]
            if _stamp(path) == before.stamp:
                continue
            latest = Gallery.read(path)
            if (latest.weights_digest, latest.face_detector) != (self.weights_digest, self.face_detector):
                raise FileError(path, "has been replaced by another model's gallery")
            then, now = _entries(before.names, before.vectors), _entries(latest.names, latest.vectors)
            # If a photo has one name here and another in the file, the file's wins.
            added = {photo: entry for photo, entry in now.items() if photo not in then or then[photo][0] != entry[0]}
            own = _entries(self.names, self.vectors)
            self._take({photo: entry for photo, entry in own.items() if photo in now or photo not in then} | added)
            self._files[path] = latest._files[path]
        return bool(present)

    def _take(self, entries: dict[bytes, tuple[str, np.ndarray]]) -> None:
        vectors = [vector for _, vector in entries.values()]
        self.names = [name for name, _ in entries.values()]
        self.vectors = np.array(vectors, np.float32) if vectors else self.vectors[:0]

    def _as_bytes(self) -> bytes:
        np.savez(
            content := io.BytesIO(),
            format_version=FORMAT_VERSION,
            weights_digest=self.weights_digest,
            face_detector=np.frombuffer(self.face_detector, np.uint8),
            names=np.frombuffer("\n".join(self.names).encode(), np.uint8),
            vectors=self.vectors.astype(np.float16),
        )
        return content.getvalue()

    def photo_counts(self) -> Counter[str]:
        """By name."""
        return Counter(self.names)

    @_changing_alone()
    def add(self, names: Sequence[str], vectors: Sequence[np.ndarray]) -> None:
        """Enrol a vector for each name. One that the name has already counts once, and another's is refused."""
        self._catch_up()
        entries = _entries(self.names, self.vectors)
        new = zip(map(plain_name, names), np.array(vectors, np.float16), strict=True)
        for name, vector in new:
            if (owner := entries.setdefault(vector.tobytes(), (name, vector))[0]) != name:
                raise InputError(f"{owner!r} and {name!r} have the same photo, so removing one would leave the other")
        if len(entries) > MOST_ENTRIES:
            raise InputError(f"a gallery holds at most {MOST_ENTRIES:,} photos")
        self._take(entries)

    @_changing_alone()
    def remove(self, names: str | Iterable[str]) -> None:
        """Forget all their entries. Raise, and forget none, if one is not enrolled."""
        self._catch_up()
        leaving = set(map(plain_name, [names] if isinstance(names, str) else names))
        if unknown := leaving.difference(self.names):
            raise InputError(f"{min(unknown)!r} is not enrolled")
        kept = [row for row, name in enumerate(self.names) if name not in leaving]
        self.names, self.vectors = [self.names[row] for row in kept], self.vectors[kept]


def _entries(names: Sequence[str], vectors: np.ndarray) -> dict[bytes, tuple[str, np.ndarray]]:
    """Each photo's name and vector, by that vector as a file stores it."""
    return {vector.tobytes(): (name, vector) for name, vector in zip(names, vectors.astype(np.float16), strict=True)}


def _stamp(file: Path) -> tuple[int, ...]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def plain_name(name: str) -> str:
    """With single spaces and joined accents, so that names which look the same are."""
    plain = unicodedata.normalize("NFC", " ".join(name.split()))
    if not 0 < len(plain) <= LONGEST_NAME or any(unicodedata.category(each) in ("Cc", "Cs") for each in plain):
        raise InputError(
            f"a name must be printable text of 1 to {LONGEST_NAME} characters; got {name[:LONGEST_NAME]!r}"
        )
    return plain

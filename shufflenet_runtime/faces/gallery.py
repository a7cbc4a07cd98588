"""Keeps the identities that a recogniser knows. That is biometric data: names and embeddings, and no pictures."""

import io
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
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
_UNPRINTABLE_CATEGORIES = ("Cc", "Cs")  # Unicode's control characters and surrogates

_changing = threading.RLock()  # so that no thread sees one gallery's names beside another's vectors


class _Entry(NamedTuple):
    """One enrolled photo."""

    name: str
    vector: np.ndarray


# The key is the photo's vector as a file stores it, which is all that tells one photo from another.
_Entries = dict[bytes, _Entry]


class _Snapshot(NamedTuple):
    """A gallery's file, as it was when it was last read or written."""

    stamp: tuple[int, ...]
    names: list[str]
    vectors: np.ndarray


@dataclass
class Gallery:
    """The enrolled photos, as a name and a vector for each. Get one from ``read`` or from ``Recogniser.new_gallery``.

    A gallery follows every file that it has read or written: it takes in the changes that others make to that file.

    Args:
        weights_digest: The digest of the model that made the vectors.
        face_detector: The bytes of the face detector's ONNX file, so that faces are always aligned alike. They are
            empty if whole images are compared.
        names: The name for each photo. Several photos may have the same name.
        vectors: The vector of each photo, in rows.
    """

    weights_digest: str
    face_detector: bytes
    names: list[str] = field(default_factory=list)
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    _files: dict[Path, _Snapshot] = field(default_factory=dict, repr=False, compare=False)  # those that it follows

    @classmethod
    def read(cls, path: str | Path) -> "Gallery":
        """Read a gallery. Raise ``FileError`` unless the file is a whole one.

        Args:
            path: A file that ``write`` or ``shufflenet enrol`` made.
        """
        if not Path(path).is_file():
            raise FileError(path, "no such gallery; `shufflenet enrol` makes one")
        stamp = _stamp(Path(path))  # first, so that a change during the reading is noticed later
        try:
            gallery = cls._load(path)
        except (FileError, PermissionError):
            raise
        except Exception:  # a damaged archive can raise nearly anything
            raise FileError(path, "is damaged, or is not a gallery") from None
        gallery._follow(Path(path), stamp)
        return gallery

    def write(self, path: str | Path) -> None:
        """Write the gallery in one step, to a file that only its owner can read.

        What others have changed since the gallery read or wrote that file is kept: whoever was removed stays so.

        Args:
            path: The file to write or replace.
        """
        file = local_path(path).resolve()  # no copy stays behind a link
        with locked(file), _changing:
            self._catch_up()
            replace_privately(file, self._as_bytes())
            self._follow(Path(path), _stamp(file))

    def will_be_at(self, path: Path) -> None:
        """Say where a new, empty gallery is going. If someone else starts one there first, ``write`` adds to that.

        Args:
            path: The file that it will be written to.
        """
        self._files[path.absolute()] = _Snapshot((), [], self.vectors)

    def latest_entries(self) -> tuple[list[str], np.ndarray]:
        """Return the names and their vectors, after taking in any change to its files. Raise if those have all gone."""
        with _changing:
            has_a_file = self._catch_up()
            if self._files and not has_a_file:
                first_file = next(iter(self._files))
                raise FileError(first_file, "has been deleted, so no one can be named")
            return self.names, self.vectors

    def photo_counts(self) -> Counter[str]:
        """Return the number of photos that each name has."""
        return Counter(self.names)

    def add(self, names: Sequence[str], vectors: Sequence[np.ndarray]) -> None:
        """Add photos by their vectors. ``Recogniser.enrol`` does this for images.

        A photo that the name has already counts once. One that another name has is refused, and then none is added.

        Args:
            names: The name for each photo.
            vectors: The vector of each photo.
        """
        with _changing:
            self._catch_up()
            entries = _entries(self.names, self.vectors)
            for given_name, vector in zip(names, np.array(vectors, np.float16), strict=True):
                name = plain_name(given_name)
                owner = entries.setdefault(vector.tobytes(), _Entry(name, vector)).name
                if owner != name:
                    cause = "have the same photo, so removing one would leave the other"
                    raise InputError(f"{owner!r} and {name!r} {cause}")
            if len(entries) > MOST_ENTRIES:
                raise InputError(f"a gallery holds at most {MOST_ENTRIES:,} photos")
            self._set_entries(entries)

    def remove(self, names: str | Iterable[str]) -> None:
        """Forget all the photos of some people. If one of them is not enrolled, raise and forget none.

        Args:
            names: A name, or several.
        """
        if isinstance(names, str):
            names = [names]
        with _changing:
            self._catch_up()
            leaving = {plain_name(name) for name in names}
            unknown = leaving.difference(self.names)
            if unknown:
                raise InputError(f"{min(unknown)!r} is not enrolled")
            kept_rows = [row for row, name in enumerate(self.names) if name not in leaving]
            kept_names = [self.names[row] for row in kept_rows]
            kept_vectors = self.vectors[kept_rows]
            self.names = kept_names
            self.vectors = kept_vectors

    def _follow(self, path: Path, stamp: tuple[int, ...]) -> None:
        """Record that the file, while it has this stamp, holds the gallery's present entries."""
        self._files[path.absolute()] = _Snapshot(stamp, list(self.names), self.vectors)

    def _catch_up(self) -> bool:
        """Take in what others have changed in this gallery's files, and return whether any of them still exists."""
        existing = [path for path in self._files if path.exists()]
        for path in existing:
            snapshot = self._files[path]
            if _stamp(path) == snapshot.stamp:
                continue
            latest = Gallery.read(path)
            if latest.weights_digest != self.weights_digest or latest.face_detector != self.face_detector:
                raise FileError(path, "has been replaced by another model's gallery")
            merged = _with_changes(
                _entries(self.names, self.vectors),
                before=_entries(snapshot.names, snapshot.vectors),
                after=_entries(latest.names, latest.vectors),
            )
            self._set_entries(merged)
            self._files[path] = latest._files[path]
        return bool(existing)

    def _set_entries(self, entries: _Entries) -> None:
        vectors = [entry.vector for entry in entries.values()]
        self.names = [entry.name for entry in entries.values()]
        self.vectors = np.array(vectors, np.float32) if vectors else self.vectors[:0]

    @classmethod
    def _load(cls, path: str | Path) -> "Gallery":
        with np.load(path) as stored:
            unpacked_bytes = sum(member.file_size for member in stored.zip.infolist())
            if unpacked_bytes > min(Path(path).stat().st_size, _MOST_BYTES):  # a gallery is never compressed
                raise ValueError("it unpacks to more than its size")
            version = stored["format_version"].item()
            if version != FORMAT_VERSION:
                raise FileError(path, f"has format version {version!r}; upgrade shufflenet-runtime to read it")
            names = stored["names"].tobytes().decode().splitlines()
            vectors = stored["vectors"].astype(np.float32)
            if vectors.ndim != 2 or len(names) != len(vectors) or not np.isfinite(vectors).all():
                raise ValueError("its names and vectors do not match")
            return cls(str(stored["weights_digest"]), stored["face_detector"].tobytes(), names, vectors)

    def _as_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez(
            content,
            format_version=FORMAT_VERSION,
            weights_digest=self.weights_digest,
            face_detector=np.frombuffer(self.face_detector, np.uint8),
            names=np.frombuffer("\n".join(self.names).encode(), np.uint8),
            vectors=self.vectors.astype(np.float16),
        )
        return content.getvalue()


def _entries(names: Sequence[str], vectors: np.ndarray) -> _Entries:
    stored_vectors = vectors.astype(np.float16)
    return {vector.tobytes(): _Entry(name, vector) for name, vector in zip(names, stored_vectors, strict=True)}


def _with_changes(entries: _Entries, before: _Entries, after: _Entries) -> _Entries:
    """Return the entries, with the changes that turned a file's entries from ``before`` into ``after``."""
    removed = before.keys() - after.keys()
    merged = {photo: entry for photo, entry in entries.items() if photo not in removed}
    for photo, entry in after.items():
        # If a photo has one name here and was given another in the file, the file's wins.
        if photo not in before or before[photo].name != entry.name:
            merged[photo] = entry
    return merged


def _stamp(file: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file does."""
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def plain_name(name: str) -> str:
    """Return the name with single spaces and joined accents, so that names which look the same are equal."""
    plain = unicodedata.normalize("NFC", " ".join(name.split()))
    is_printable = all(unicodedata.category(letter) not in _UNPRINTABLE_CATEGORIES for letter in plain)
    if not (0 < len(plain) <= LONGEST_NAME and is_printable):
        shown = name[:LONGEST_NAME]
        raise InputError(f"a name must be printable text of 1 to {LONGEST_NAME} characters; got {shown!r}")
    return plain

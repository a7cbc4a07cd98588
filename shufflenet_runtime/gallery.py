"""The identities that a recogniser knows. It is biometric data: names and embeddings, and no pictures."""

import io
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .errors import FileError, InputError
from .files import write_atomically

FORMAT_VERSION = 1
MOST_ENTRIES = 1_000_000
LONGEST_NAME = 200  # characters
_MOST_BYTES = 4 << 30


@dataclass
class Gallery:
    """An entry for each enrolled photo."""

    weights_digest: str  # of the model that made it
    face_detector: bytes  # its ONNX file, so that faces are always aligned alike. Empty where whole images are compared
    names: list[str] = field(default_factory=list)
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    @classmethod
    def read(cls, path: str | Path) -> "Gallery":
        """Raise ``FileError`` unless the file is a whole gallery."""
        if not Path(path).is_file():
            raise FileError(path, "no such gallery; `shufflenet enrol` makes one")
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
                return cls(str(stored["weights_digest"]), stored["face_detector"].tobytes(), names, vectors)
        except (FileError, PermissionError):
            raise
        except Exception:  # a damaged archive can raise nearly anything
            raise FileError(path, "is damaged, or is not a gallery") from None

    def write(self, path: str | Path) -> None:
        """Replace the file in one step. Only its owner can read it."""
        np.savez(
            content := io.BytesIO(),
            format_version=FORMAT_VERSION,
            weights_digest=self.weights_digest,
            face_detector=np.frombuffer(self.face_detector, np.uint8),
            names=np.frombuffer("\n".join(self.names).encode(), np.uint8),
            vectors=self.vectors.astype(np.float16),
        )
        write_atomically(Path(path).resolve(), content.getvalue(), private=True)  # no copy stays behind a link

    def photo_counts(self) -> Counter[str]:
        """By name."""
        return Counter(self.names)

    def add(self, names: Sequence[str], vectors: Sequence[np.ndarray]) -> None:
        """Enrol a vector for each name. One that the name has already counts once, and another's is refused."""
        old = zip(self.names, self.vectors.astype(np.float16), strict=True)
        new = zip(map(plain_name, names), np.array(vectors, np.float16), strict=True)
        entries: dict[bytes, tuple[str, np.ndarray]] = {}
        for name, vector in (*old, *new):
            if (owner := entries.setdefault(vector.tobytes(), (name, vector))[0]) != name:
                raise InputError(f"{owner!r} and {name!r} have the same photo, so removing one would leave the other")
        if len(entries) > MOST_ENTRIES:
            raise InputError(f"a gallery holds at most {MOST_ENTRIES:,} photos")
        if entries:
            self.names = [name for name, _ in entries.values()]
            self.vectors = np.array([vector for _, vector in entries.values()], np.float32)

    def remove(self, names: str | Iterable[str]) -> None:
        """Forget all their entries. Raise, and forget none, if one is not enrolled."""
        leaving = set(map(plain_name, [names] if isinstance(names, str) else names))
        if unknown := leaving.difference(self.names):
            raise InputError(f"{min(unknown)!r} is not enrolled")
        kept = [row for row, name in enumerate(self.names) if name not in leaving]
        self.names, self.vectors = [self.names[row] for row in kept], self.vectors[kept]


def plain_name(name: str) -> str:
    """With single spaces and joined accents, so that names which look the same are."""
    plain = unicodedata.normalize("NFC", " ".join(name.split()))
    if not 0 < len(plain) <= LONGEST_NAME or any(unicodedata.category(each) in ("Cc", "Cs") for each in plain):
        raise InputError(
            f"a name must be printable text of 1 to {LONGEST_NAME} characters; got {name[:LONGEST_NAME]!r}"
        )
    return plain

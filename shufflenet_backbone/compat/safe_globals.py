"""Lets ``torch.load(weights_only=True)`` read MMEngine's checkpoints, which hold its logs as objects."""

import codecs
import io
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from torch import _weights_only_unpickler


def _history_statistic(owner: object, name: str) -> Callable[..., object]:
    """Take the place of ``getattr``, which a pickled log calls and which could otherwise reach any code."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise ValueError(f"a checkpoint may not look up the attribute {name!r}")
    return getattr(HistoryBuffer, name)


def _allowed() -> dict[str, Any]:
    """Return the globals that a checkpoint may use besides PyTorch's own, by the names that a pickle gives them."""
    dtype_classes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]
    allowed: dict[str, Any] = {}
    for cls in (HistoryBuffer, np.ndarray, np.dtype, *dtype_classes):
        allowed[f"{cls.__module__}.{cls.__name__}"] = cls

    rebuild_array = np.zeros(1).__reduce__()[0]
    rebuild_scalar = np.float64().__reduce__()[0]
    for core in ("core", "_core"):  # as NumPy 1 and 2 name it
        allowed[f"numpy.{core}.multiarray._reconstruct"] = rebuild_array
        allowed[f"numpy.{core}.multiarray.scalar"] = rebuild_scalar
    for builtins in ("builtins", "__builtin__"):
        allowed[f"{builtins}.getattr"] = _history_statistic
        allowed[f"{builtins}.bytes"] = bytes  # an empty array's content is pickled as bytes()
    return allowed


def install() -> None:
    """Add MMEngine's logs and NumPy's arrays to PyTorch's allow-list, for the whole process."""
    if torch.__version__ >= "2.6":  # before that, MMEngine's loading works
        torch.serialization.add_safe_globals([(value, name) for name, value in _allowed().items()])


class _ListedOnly(pickle.Unpickler):
    """An unpickler for PyTorch before 2.6, which raises ``KeyError`` for any global that is not allowed."""

    def find_class(self, module: str, name: str) -> object:
        allowed = _weights_only_unpickler._get_allowed_globals() | _allowed() | {"_codecs.encode": codecs.encode}
        return allowed[f"{module}.{name}"]


def load_data(file: IO[bytes]) -> object:
    """Load a file as ``torch.load`` does, but accept only tensors, plain data and MMEngine's logs."""
    is_zipped = file.read(2) == b"PK"
    file.seek(0)
    if is_zipped and torch.__version__ >= "2.6":
        return torch.load(file, "cpu", weights_only=True)
    # The latest PyTorch refuses ``weights_only`` for the format from before 1.6, which many published weights have.
    # So we pass its own restricted unpickler. Before 2.6 that one's allow-list cannot be extended, so we pass ours.
    unpickler = _weights_only_unpickler.Unpickler if torch.__version__ >= "2.6" else _ListedOnly

    def load(part: IO[bytes], **options: Any) -> object:
        return unpickler(part, **options).load()

    restricted_pickle = SimpleNamespace(__name__="pickle", Unpickler=unpickler, load=load)
    in_memory = io.BytesIO(file.read())  # PyTorch would try a real file as a tar archive, and unpack it
    return torch.load(in_memory, "cpu", restricted_pickle, weights_only=False)

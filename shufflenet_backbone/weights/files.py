"""The checkpoint file: plain data, written whole or not at all."""

import io
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..atomic import write_atomically
from ..compat.safe_globals import load_data
from ..errors import InputError
from .nanodet_plus import read_nanodet_plus
from .ncnn_files import is_ncnn_model, read_pair

FORMAT_VERSION = 1
LARGEST_EXPANSION = 100  # PyTorch does not compress, and weights hardly can be

Checkpoint = dict[str, Any]
State = dict[str, Tensor]


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Load a file without running code from it. The result always has ``state_dict`` and ``meta``."""
    if not Path(path).is_file():
        raise InputError(f"{path}: {'is a folder, not a checkpoint' if Path(path).is_dir() else 'no such checkpoint'}")
    if is_ncnn_model(Path(path)):
        return read_nanodet_plus(Path(path))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickle protocols, when the file is something else
            content = _load_verified(Path(path))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path}: damaged, or not a checkpoint of tensors and plain data") from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path}: holds no model weights")
    checkpoint = dict(content) if "state_dict" in content else {"state_dict": content}
    version, state = checkpoint.get("format_version", FORMAT_VERSION), checkpoint["state_dict"]
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: has format version {version!r}; upgrade shufflenet-backbone to read it")
    if not (state and isinstance(state, Mapping) and all(isinstance(v, Tensor) for v in state.values())):
        raise InputError(f"{path}: holds no model weights")
    checkpoint["state_dict"] = {str(key).removeprefix("module."): value for key, value in state.items()}
    checkpoint["meta"] = checkpoint["meta"] if isinstance(checkpoint.get("meta"), dict) else {}
    return checkpoint


def stored_bytes(path: Path) -> bytes:
    """All that ``read_checkpoint`` reads for this path, which is two files for ncnn."""
    return b"".join(read_pair(path)) if is_ncnn_model(path) else path.read_bytes()


def _load_verified(source: Path | io.BytesIO) -> object:
    """PyTorch writes a CRC for each tensor, but never reads it. Its older format has none."""
    with source.open("rb") if isinstance(source, Path) else source as file:
        if file.read(2) == b"PK":
            archive = zipfile.ZipFile(file)
            members = archive.infolist()
            if sum(member.file_size for member in members) > LARGEST_EXPANSION * file.seek(0, io.SEEK_END):
                raise zipfile.BadZipFile("it unpacks to too much")
            if isinstance(source, Path) and len(members) == 1:  # as pytorchcv publishes its files
                return _load_verified(io.BytesIO(archive.read(members[0])))
            if any(member.CRC for member in members) and archive.testzip():  # writing them can be turned off
                raise zipfile.BadZipFile("a CRC differs")
        file.seek(0)
        return load_data(file)


def classes_of(checkpoint: Checkpoint) -> list[str]:
    """The class names that it was trained on, in the order of their labels; empty if it records none."""
    return list((checkpoint["meta"].get("dataset_meta") or {}).get("classes") or ())


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Save it atomically, as plain data, with the format's version."""
    content = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError
    torch.save({**plain(checkpoint), "format_version": FORMAT_VERSION}, content)
    write_atomically(path, content.getvalue())


def plain(value: object) -> Any:
    """Reduce to what ``weights_only=True`` loads with no allow-list."""
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value if isinstance(value, str | bytes | int | float | None) else str(value)

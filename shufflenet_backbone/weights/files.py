"""Reads and writes checkpoint files. They hold only plain data, and are written whole or not at all."""

import io
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor

from ..atomic import write_atomically
from ..compat.safe_globals import load_data
from ..errors import InputError
from .nanodet_plus import read_nanodet_plus
from .ncnn_files import is_ncnn_model, read_pair

FORMAT_VERSION = 1
# A zip may unpack to this many times its size. PyTorch does not compress, and weights can hardly be compressed.
LARGEST_EXPANSION = 100

Checkpoint = dict[str, Any]
State = dict[str, Tensor]


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Load a file without running code from it. The result always has ``state_dict`` and ``meta``."""
    file = Path(path)
    if file.is_dir():
        raise InputError(f"{path}: is a folder, not a checkpoint")
    if not file.is_file():
        raise InputError(f"{path}: no such checkpoint")
    if is_ncnn_model(file):
        return read_nanodet_plus(file)
    try:
        with warnings.catch_warnings(), file.open("rb") as stream:
            warnings.simplefilter("ignore")  # about pickle protocols, when the file is something else
            content = _load_verified(stream, may_be_wrapped=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{path}: damaged, or not a checkpoint of tensors and plain data") from error
    return _as_checkpoint(content, path)


def _as_checkpoint(content: object, path: str | Path) -> Checkpoint:
    """Check what a file held, and give it our layout. Other projects may save a bare state dict."""
    if not isinstance(content, Mapping):
        raise InputError(f"{path}: holds no model weights")
    checkpoint = dict(content) if "state_dict" in content else {"state_dict": content}
    version = checkpoint.get("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: has format version {version!r}; upgrade shufflenet-backbone to read it")

    state = checkpoint["state_dict"]
    if not (state and isinstance(state, Mapping) and all(isinstance(value, Tensor) for value in state.values())):
        raise InputError(f"{path}: holds no model weights")
    # DataParallel puts "module." before every name.
    checkpoint["state_dict"] = {str(key).removeprefix("module."): tensor for key, tensor in state.items()}
    if not isinstance(checkpoint.get("meta"), dict):
        checkpoint["meta"] = {}
    return checkpoint


def _load_verified(stream: IO[bytes], may_be_wrapped: bool) -> object:
    """Load a file after checking the CRCs that PyTorch writes but never reads. Its older format, not a zip, has none.

    With ``may_be_wrapped``, a zip of a single file is unzipped first. That is how pytorchcv publishes its weights.
    """
    is_zip = stream.read(2) == b"PK"
    if is_zip:
        archive = zipfile.ZipFile(stream)
        members = archive.infolist()
        packed_bytes = stream.seek(0, io.SEEK_END)
        if sum(member.file_size for member in members) > LARGEST_EXPANSION * packed_bytes:
            raise zipfile.BadZipFile("it unpacks to too much")
        if may_be_wrapped and len(members) == 1:
            return _load_verified(io.BytesIO(archive.read(members[0])), may_be_wrapped=False)
        has_crcs = any(member.CRC for member in members)  # writing them can be turned off
        if has_crcs and archive.testzip():
            raise zipfile.BadZipFile("a CRC differs")
    stream.seek(0)
    return load_data(stream)


def stored_bytes(path: Path) -> bytes:
    """Return all the bytes that ``read_checkpoint`` reads for this path. For ncnn they come from two files."""
    return b"".join(read_pair(path)) if is_ncnn_model(path) else path.read_bytes()


def classes_of(checkpoint: Checkpoint) -> list[str]:
    """Return the checkpoint's class names, in the order of their labels. The list is empty if it records none."""
    dataset_meta = checkpoint["meta"].get("dataset_meta") or {}
    return list(dataset_meta.get("classes") or ())


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Save the checkpoint atomically, as plain data, with the format's version."""
    content = io.BytesIO()  # torch.save would report a full disk as an obscure RuntimeError
    torch.save({**plain(checkpoint), "format_version": FORMAT_VERSION}, content)
    write_atomically(path, content.getvalue())


def plain(value: object) -> Any:
    """Return the value as data that ``weights_only=True`` loads with no allow-list. Other objects become text."""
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

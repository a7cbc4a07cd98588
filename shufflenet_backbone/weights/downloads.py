"""Downloads weights into torch.hub's cache, and keeps only files that arrived whole."""

import hashlib
import http.client
import io
import tempfile
import zipfile
from pathlib import Path

import torch.hub

from shufflenet_runtime.addresses import without_secrets

from ..atomic import write_atomically
from ..errors import FileError, InputError
from .files import read_checkpoint
from .ncnn_files import unzip_pair


def download_verified(url: str, *digests: str) -> Path:
    """Return the cached copy of a catalogue's file. If it must be fetched, it is kept only if it has these digests.

    Each digest is "algorithm:leading hex digits". If there are two, they are of the .param and the .bin in a zip.
    """
    cached = _path_in_cache(url)
    if cached.is_file():
        return cached
    content = _fetch(url, shown_url=url)
    parts = unzip_pair(content, url) if len(digests) == 2 else [content]
    for part, digest in zip(parts, digests, strict=True):
        algorithm, expected = digest.split(":")
        if not hashlib.new(algorithm, part).hexdigest().startswith(expected):
            raise InputError(f"{url}: the download's {algorithm} hash is not {expected}, so it was discarded")
    _save(content, cached)
    return cached


def download_checkpoint(url: str) -> Path:
    """Return the cached copy of a user's URL. There is no digest for it, so it is kept if it opens as a checkpoint."""
    host = url.split("/")[2]
    if "@" in host:  # urllib would look the login up as a part of the host's name
        raise FileError(url, "has a login, which downloads cannot use. Fetch it yourself and give its path")
    cached = _path_in_cache(url)
    if _opens(cached):
        return cached
    _save(_fetch(url, shown_url=without_secrets(url)), cached)
    if not _opens(cached):
        cached.unlink()
        raise FileError(url, "the download was cut off, or is not a checkpoint, so it was discarded")
    return cached


def _opens(checkpoint: Path) -> bool:
    try:
        read_checkpoint(checkpoint)
    except InputError:
        return False
    return True


def _file_name(url: str) -> str:
    without_query = url.partition("?")[0]
    return without_query.rpartition("/")[2]


def _unzipped_name(url: str) -> str:
    """Return the name of the file that is kept. A zipped checkpoint is unzipped, but ncnn's pair stays in its zip."""
    name = _file_name(url)
    return name if name.endswith("ncnn.zip") else name.removesuffix(".zip")


def _path_in_cache(url: str) -> Path:
    # Many URLs end in the same file name, so a digest of the whole URL tells them apart.
    key = hashlib.sha256(url.encode()).hexdigest()[:8]
    return Path(torch.hub.get_dir(), "checkpoints", f"{key}-{_unzipped_name(url)}")


def _fetch(url: str, shown_url: str) -> bytes:
    """Return the content at ``url``, unzipped if need be. Messages say ``shown_url``, which must hold no secret."""
    advice = "Fetch it yourself and give its path."
    try:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "download")
            torch.hub.download_url_to_file(url, str(file))
            content = file.read_bytes()
        if _unzipped_name(url) != _file_name(url):
            content = zipfile.ZipFile(io.BytesIO(content)).read(_unzipped_name(url))
    except (http.client.InvalidURL, ValueError):  # their messages quote the URL
        raise InputError(f"{shown_url}: download failed (the URL is malformed). {advice}") from None
    except (OSError, http.client.HTTPException, zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{shown_url}: download failed ({error}). {advice}") from None
    return content


def _save(content: bytes, cached: Path) -> None:
    cached.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(cached, content)

"""Says which optional library is missing, and how to install it."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

_OPTIONAL = {
    "av", "ftfy", "llvmlite", "lxml", "mmcv", "mmdet", "mmseg", "msgspec", "ncnn", "onnx",
    "onnxruntime", "platformdirs", "pnnx", "pycocotools", "regex", "scipy", "timm", "tqdm", "ziglang",
}  # fmt: skip
_OPENCV_SYSTEM_LIBRARY = re.compile(r"lib(GL|glib|gthread|xcb)[\w.-]*\.so[.\d]*")


class MissingLibrary(ImportError):
    """An optional library is needed and absent."""


@contextmanager
def optional_libraries() -> Iterator[None]:
    """Turn a missing library, however deep it is wrapped, into one line of advice."""
    try:
        yield
    except ImportError as error:
        advice = _advice_for(error)
        if advice is None:
            raise
        raise MissingLibrary(advice) from None


def _advice_for(error: ImportError) -> str | None:
    """Return what the user should do about the error, or None if it is not about an optional library."""
    system_library = _OPENCV_SYSTEM_LIBRARY.search(str(error))
    if system_library:
        return (
            f"OpenCV needs {system_library[0]}, which this system lacks; "
            "run `apt-get install libgl1 libglib2.0-0`, or put opencv-python-headless in place of opencv-python"
        )
    library = _missing_package(error)
    if library not in _OPTIONAL:
        return None
    if library == "llvmlite" and (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
        return "the fused kernels need llvmlite, which is not made for Intel Macs"
    extra = "distill" if library == "timm" else "all"
    return f'{library} is not installed; in a clone of shufflenet-backbone, run: pip install ".[{extra}]"'


def _missing_package(error: BaseException | None) -> str | None:
    """Return the top-level package of the first ``ModuleNotFoundError`` among the error and its causes."""
    while error is not None:
        if isinstance(error, ModuleNotFoundError):
            return (error.name or "").partition(".")[0]
        error = error.__cause__ or error.__context__
    return None

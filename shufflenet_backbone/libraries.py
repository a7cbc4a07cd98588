"""Advice for a user who lacks an optional library."""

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
        missing = _OPENCV_SYSTEM_LIBRARY.search(str(error))
        if missing:
            advice = (
                "run `apt-get install libgl1 libglib2.0-0`, or put opencv-python-headless in place of opencv-python"
            )
            raise MissingLibrary(f"OpenCV needs {missing[0]}, which this system lacks; {advice}") from None
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ModuleNotFoundError):
            cause = cause.__cause__ or cause.__context__
        library = (cause.name or "").partition(".")[0] if cause else None
        if library not in _OPTIONAL:
            raise
        if library == "llvmlite" and (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
            raise MissingLibrary("the fused kernels need llvmlite, which is not made for Intel Macs") from None
        extra = "distill" if library == "timm" else "all"
        advice = f'in a clone of shufflenet-backbone, run: pip install ".[{extra}]"'
        raise MissingLibrary(f"{library} is not installed; {advice}") from None

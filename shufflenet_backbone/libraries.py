"""Saying which optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

_OPTIONAL = {
    "av", "ftfy", "llvmlite", "lxml", "mmcv", "mmdet", "mmseg", "msgspec", "ncnn", "onnx",
    "onnxruntime", "platformdirs", "pnnx", "pycocotools", "regex", "scipy", "timm", "tqdm", "ziglang",
}  # fmt: skip


class MissingLibrary(ImportError):
    """An optional library is needed and absent."""


@contextmanager
def optional_libraries() -> Iterator[None]:
    """Turn a missing optional library, however deep it is wrapped, into one line of advice."""
    try:
        yield
    except ImportError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ModuleNotFoundError):
            cause = cause.__cause__ or cause.__context__
        library = (cause.name or "").partition(".")[0] if cause else None
        if library not in _OPTIONAL:
            raise
        extra = "distill" if library == "timm" else "all"
        advice = f'in a clone of shufflenet-backbone, run: pip install ".[{extra}]"'
        raise MissingLibrary(f"{library} is not installed; {advice}") from None

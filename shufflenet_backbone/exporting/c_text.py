"""The header, the library's C source, the example and the CMake file, from the templates in c/."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

from shufflenet_runtime.images import tones
from shufflenet_runtime.images.resizing import PADDING_GREY, CentreCrop, SmoothStretch
from shufflenet_runtime.tiles.windows import OVERLAP

from .emitters import emitter_for
from .job import Job

_RESIZING_BYTES, _RESIZING_BYTES_PER_COLUMN = 6200, 54  # enough for resize_scratch
_PADDING = 8 * 64  # for aligning the workspace and its parts
_WINDOW = """\
/* It was trained on windows of this size, and takes a larger image a window at a time. */
#define {name}_WINDOW_WIDTH {0}
#define {name}_WINDOW_HEIGHT {1}
"""


class CText:
    """For a job whose resizing gives one size, and whose program needs an arena of ``arena_bytes``."""

    def __init__(self, job: Job, arena_bytes: int) -> None:
        self.job, self.emitter, self.arena_bytes = job, emitter_for(job), arena_bytes
        self._real = job.graph.outputs[0].dtype.is_floating_point
        self._output_count = sum(math.prod(output.shape) for output in job.graph.outputs)

    @property
    def workspace_bytes(self) -> int:
        """Enough for ``workspace_layout``, as the compiler checks."""
        width, height = self.job.size
        buffers = 3 * width * height + self._output_count * (4 if self._real else 1)
        scratch = _RESIZING_BYTES + _RESIZING_BYTES_PER_COLUMN * width + self.emitter.c_scratch_bytes()
        if tiling := self.job.spec.tiling:
            scratch += self.emitter.c_tiling_bytes(tiling.window)
        return -(-(self.arena_bytes + buffers + scratch + _PADDING) // 64) * 64

    def header(self) -> str:
        """``NAME.h``."""
        job = self.job
        return Template(self._file("model.h")).substitute(
            task=job.spec.task,
            task_macro=job.spec.task.upper(),
            precision=job.precision.upper(),
            target=job.target,
            width=job.size.width,
            height=job.size.height,
            window=_WINDOW.format(*job.spec.tiling.window, name=job.name.upper()) if job.spec.tiling else "",
            class_count=len(job.spec.classes),
            output_count=self._output_count,
            workspace_bytes=self.workspace_bytes,
            class_names=", ".join(map(c_string, job.spec.classes)),
            output_type="float" if self._real else "uint8_t",
            declarations=self._named(self.emitter.c_declarations()),
        )

    def library(self) -> str:
        """Resizing and decoding, as one translation unit."""
        resizing = self.job.spec.resizing
        least_aspect, most_aspect = (isinstance(resizing, SmoothStretch) and resizing.aspect_limits) or (1, 0)
        settings: dict[str, object] = dict(
            LEAST_ASPECT=least_aspect,
            MOST_ASPECT=most_aspect,  # 0 for no limit
            PADDING_GREY=PADDING_GREY,
            RESIZING=type(resizing).__name__,
            CROP_SHARE=resizing.share if isinstance(resizing, CentreCrop) else 1,
            LIGHT_INK=tones.LIGHT_INK,
            LEAST_DARK_SHARE=tones.LEAST_DARK_SHARE,
            ARENA_BYTES=self.arena_bytes,
        )
        names = ["resize.c", self.emitter.c_file, "one_pass.c"]
        if self.job.spec.tiling:
            settings |= dict(OVERLAP=OVERLAP, **self.emitter.c_tiling_settings())
            names += ["windows.c", self.emitter.c_tiling_file]
        files = map(self._file, [*names, "predict.c"])
        return "\n".join([self.header(), *(f"#define {name} {value}" for name, value in settings.items()), *files])

    def entry_points(self, needs: Sequence[Sequence[str]]) -> str:
        """Their source, given the features that each copy of the network needs."""
        masks = ", ".join(" | ".join(features) or "0" for features in needs)
        return "\n".join([self.header(), f"#define NEEDS {masks}", self._file("entry.c")])

    def example(self) -> str:
        """``example.c``."""
        parts = dict(
            capacity=self.emitter.c_capacity, threshold=self.emitter.c_threshold, printing=self.emitter.c_printing
        )
        return Template(self._file("example.c")).substitute({key: self._named(text) for key, text in parts.items()})

    def cmake(self) -> str:
        """``CMakeLists.txt``."""
        return self._file("CMakeLists.txt", r"(?:\b|(?<=\blib))model")

    def _file(self, name: str, pattern: str = r"(?:\b|(?<=\blib))model(?=_|\.(?:h|a|so)\b)") -> str:
        return self._named(_template(name), pattern)

    def _named(self, text: str, pattern: str = r"\bmodel(?=_)") -> str:
        return re.sub(pattern, self.job.name, text.replace("MODEL_", f"{self.job.name.upper()}_"))


def _template(name: str) -> str:
    return (Path(__file__).with_name("c") / name).read_text()


def c_string(text: str) -> str:
    """Whatever a class is called, it stays a string."""
    plain = b" -_.abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'

"""Fills in the templates in c/ to make a native export's header, C sources, example and CMake file."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template, ascii_letters, digits

from shufflenet_runtime.images import tones
from shufflenet_runtime.images.resizing import PADDING_GREY, CentreCrop, SmoothStretch
from shufflenet_runtime.tiles.windows import OVERLAP

from .emitters import emitter_for
from .job import Job

# Together these are enough for resize.c's resize_scratch.
_RESIZING_BYTES = 6200
_RESIZING_BYTES_PER_COLUMN = 54
_ALIGNMENT = 64
_ALIGNMENT_BYTES = 8 * _ALIGNMENT  # room to align the workspace and each of its parts
_SAFE_IN_A_STRING = " -_." + ascii_letters + digits
_WINDOW = """\
/* It was trained on windows of this size, and takes a larger image a window at a time. */
#define {name}_WINDOW_WIDTH {0}
#define {name}_WINDOW_HEIGHT {1}
"""

# The templates call everything "model". These patterns find the places that take the export's own name.
_IN_SYMBOLS = r"\bmodel(?=_)"
_IN_SYMBOLS_AND_FILE_NAMES = r"(?:\b|(?<=\blib))model(?=_|\.(?:h|a|so)\b)"
_EVERYWHERE = r"(?:\b|(?<=\blib))model"


class CText:
    """The text files of one native export.

    Args:
        job: The export. Its resizing must give a single size.
        arena_bytes: The memory that the network needs for its maps.
    """

    def __init__(self, job: Job, arena_bytes: int) -> None:
        self.job = job
        self.emitter = emitter_for(job)
        self.arena_bytes = arena_bytes
        self._has_float_outputs = job.graph.outputs[0].dtype.is_floating_point
        self._output_count = sum(math.prod(output.shape) for output in job.graph.outputs)

    @property
    def workspace_bytes(self) -> int:
        """The workspace's size. The C compiler checks that ``workspace_layout`` fits in it."""
        width, height = self.job.size
        input_bytes = 3 * width * height
        output_bytes = self._output_count * (4 if self._has_float_outputs else 1)
        scratch_bytes = _RESIZING_BYTES + _RESIZING_BYTES_PER_COLUMN * width + self.emitter.c_scratch_bytes()
        if self.job.spec.tiling:
            scratch_bytes += self.emitter.c_tiling_bytes(self.job.spec.tiling.window)
        total = self.arena_bytes + input_bytes + output_bytes + scratch_bytes + _ALIGNMENT_BYTES
        return math.ceil(total / _ALIGNMENT) * _ALIGNMENT

    def header(self) -> str:
        """Return the text of ``NAME.h``."""
        job = self.job
        window = _WINDOW.format(*job.spec.tiling.window, name=job.name.upper()) if job.spec.tiling else ""
        return Template(self._template("model.h")).substitute(
            task=job.spec.task,
            task_macro=job.spec.task.upper(),
            precision=job.precision.upper(),
            target=job.target,
            width=job.size.width,
            height=job.size.height,
            window=window,
            class_count=len(job.spec.classes),
            output_count=self._output_count,
            workspace_bytes=self.workspace_bytes,
            class_names=", ".join(map(c_string, job.spec.classes)),
            output_type="float" if self._has_float_outputs else "uint8_t",
            declarations=self._renamed(self.emitter.c_declarations()),
        )

    def library(self) -> str:
        """Return the source that resizes images and decodes outputs, as one translation unit."""
        resizing = self.job.spec.resizing
        aspect_limits = resizing.aspect_limits if isinstance(resizing, SmoothStretch) else None
        least_aspect, most_aspect = aspect_limits or (1, 0)
        macros: dict[str, object] = dict(
            LEAST_ASPECT=least_aspect,
            MOST_ASPECT=most_aspect,  # 0 for no limit
            PADDING_GREY=PADDING_GREY,
            RESIZING=type(resizing).__name__,
            CROP_SHARE=resizing.share if isinstance(resizing, CentreCrop) else 1,
            LIGHT_INK=tones.LIGHT_INK,
            LEAST_DARK_SHARE=tones.LEAST_DARK_SHARE,
            ARENA_BYTES=self.arena_bytes,
        )
        file_names = ["resize.c", self.emitter.c_file, "one_pass.c"]
        if self.job.spec.tiling:
            macros.update(OVERLAP=OVERLAP, **self.emitter.c_tiling_settings())
            file_names += ["windows.c", self.emitter.c_tiling_file]
        file_names.append("predict.c")

        definitions = [f"#define {name} {value}" for name, value in macros.items()]
        sources = [self._template(file_name) for file_name in file_names]
        return "\n".join([self.header(), *definitions, *sources])

    def entry_points(self, needs: Sequence[Sequence[str]]) -> str:
        """Return the source of the library's public functions.

        Args:
            needs: For each copy of the network, the processor features that it uses.
        """
        feature_masks = ", ".join(" | ".join(features) or "0" for features in needs)
        return "\n".join([self.header(), f"#define NEEDS {feature_masks}", self._template("entry.c")])

    def example(self) -> str:
        """Return the text of ``example.c``."""
        return Template(self._template("example.c")).substitute(
            capacity=self._renamed(self.emitter.c_capacity),
            threshold=self._renamed(self.emitter.c_threshold),
            printing=self._renamed(self.emitter.c_printing),
        )

    def cmake(self) -> str:
        """Return the text of ``CMakeLists.txt``."""
        return self._template("CMakeLists.txt", _EVERYWHERE)

    def _template(self, file_name: str, pattern: str = _IN_SYMBOLS_AND_FILE_NAMES) -> str:
        """Return a file from c/, with the export's name in place of "model"."""
        text = (Path(__file__).with_name("c") / file_name).read_text()
        return self._renamed(text, pattern)

    def _renamed(self, text: str, pattern: str = _IN_SYMBOLS) -> str:
        text = text.replace("MODEL_", f"{self.job.name.upper()}_")
        return re.sub(pattern, self.job.name, text)


def c_string(text: str) -> str:
    """Return a C string literal. All but the plainest characters are escaped, so no class name can end it early."""
    characters = [chr(byte) if chr(byte) in _SAFE_IN_A_STRING else f"\\{byte:03o}" for byte in text.encode()]
    return '"' + "".join(characters) + '"'

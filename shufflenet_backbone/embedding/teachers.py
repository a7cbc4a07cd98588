"""The sources of the embeddings that a student learns: a file of them, or an ONNX model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.nn import functional

from ..errors import FileError, InputError, check_choice
from ..weights.imagenet import MEAN, STD

# These are the ways that embedders scale pixels from 0 to 255: the mean to take away, and what to divide by.
SCALINGS = {"-1..1": (127.5, 127.5), "0..255": (0, 1), "0..1": (0, 255), "imagenet": (MEAN, STD)}
_ERRORS_ONLY = 3  # ONNX Runtime's level of logging


class Teacher:
    """A source of embeddings. It is not an ``nn.Module``, so it is never trained or saved."""

    dimensions: int

    def __call__(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Tensor:
        """Return an embedding for each image, on the CPU.

        Args:
            pixels: A batch of 8-bit RGB images.
            samples: A data sample for each image.
        """
        raise NotImplementedError

    def __deepcopy__(self, memo: object) -> "Teacher":
        return self  # a moving average copies the student, which needs no second teacher


def open_teacher(file: str, scaling: str | None = None, bgr: bool = False) -> Teacher:
    """Open the kind of teacher that the file's suffix names.

    Args:
        file: An ``.onnx`` model, or an ``.npy`` file of embeddings.
        scaling: For a model, the key in ``SCALINGS`` of the pixels that it takes.
        bgr: For a model, whether it takes blue first.
    """
    suffix = Path(file).suffix.lower()
    if not Path(file).is_file() or suffix not in (".npy", ".onnx"):
        raise FileError(file, "a teacher must be an .onnx model, or an .npy file of its embeddings, that exists")
    if suffix == ".npy":
        return StoredTeacher(file)
    return OnnxTeacher(file, scaling, bgr)


class StoredTeacher(Teacher):
    """Embeddings that were computed beforehand. They are read from the disk as they are needed.

    Args:
        file: An ``.npy`` file with a row for each image under the data's root, sorted by path.
    """

    def __init__(self, file: str) -> None:
        try:
            rows = np.lib.format.open_memmap(file, "r")
        except (ValueError, EOFError) as error:
            raise FileError(file, f"is not an array that NumPy saved: {error}") from None
        if rows.ndim != 2 or rows.shape[1] < 2 or rows.dtype.kind not in "fi":
            raise FileError(file, f"must hold a row of numbers for each image; got {rows.shape} of {rows.dtype}")
        self._file = file
        self._rows = rows
        self.dimensions = rows.shape[1]

    def __call__(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Tensor:
        image_count = samples[0].image_total
        if len(self._rows) != image_count:
            cause = f"has {len(self._rows):,} rows, but the data has {image_count:,} images"
            raise FileError(self._file, f"{cause}. It needs one for each, of every split, sorted by path")
        numbers = [sample.number for sample in samples]
        embeddings = self._rows[numbers].astype(np.float32)
        if not np.isfinite(embeddings).all():
            raise InputError(f"{self._file}: holds numbers that are not finite")
        return torch.from_numpy(embeddings)


class OnnxTeacher(Teacher):
    """A model that is shown each image as the student sees it, after augmentation.

    Args:
        file: The ``.onnx`` model. It gives the layout, the size and the type of its input.
        scaling: The key in ``SCALINGS`` of the pixels that it takes. By default that is ``"0..255"`` if its input is
            bytes, and otherwise ``"-1..1"``.
        bgr: Whether it takes blue first.
    """

    def __init__(self, file: str, scaling: str | None = None, bgr: bool = False) -> None:
        from shufflenet_runtime.executors.quiet_onnxruntime import onnxruntime

        check_choice("model.distillation.scaling", scaling, (None, *SCALINGS))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the student needs the cores next
        providers = [name for name in onnxruntime.get_available_providers() if name.startswith(("CUDA", "CPU"))]
        try:
            self._session = onnxruntime.InferenceSession(file, options, providers)
            (self._input,) = self._session.get_inputs()
            self._channels_last = self._input.shape[3] == 3
            self._bgr = bgr
            self.takes_bytes = self._input.type == "tensor(uint8)"
            default_scaling = "0..255" if self.takes_bytes else "-1..1"
            self.scaling = scaling or default_scaling
            self.dimensions = self(torch.zeros(1, 3, 112, 112), ()).shape[1]
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base
            raise InputError(f"{file}: is not an ONNX model from one colour image to a vector: {error}") from None

    def __call__(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Tensor:
        images = self._prepared(pixels)
        declared_batch = self._input.shape[0]  # an axis that is free has a name in place of a length
        batch_size = declared_batch if isinstance(declared_batch, int) else len(images)
        embeddings = []
        for batch in images.split(batch_size):
            # A model with a fixed batch needs a full one, so a short batch repeats its images.
            full_batch = np.resize(batch.numpy().astype(self._input_dtype()), (batch_size, *batch.shape[1:]))
            outputs = self._session.run(None, {self._input.name: full_batch})
            embeddings.append(outputs[0].reshape(batch_size, -1)[: len(batch)])
        return torch.from_numpy(np.concatenate(embeddings).astype(np.float32))

    def _prepared(self, pixels: Tensor) -> Tensor:
        """Return the images at the size, the scaling and the layout that the model takes."""
        images = pixels.cpu().float()
        sides = self._input.shape[1:3] if self._channels_last else self._input.shape[2:4]
        if all(isinstance(side, int) for side in sides):
            images = functional.interpolate(images, sides, mode="bilinear", antialias=True)
        mean, std = SCALINGS[self.scaling]
        images = (images - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)
        if self._bgr:
            images = images.flip(1)
        if self._channels_last:
            images = images.permute(0, 2, 3, 1)
        return images

    def _input_dtype(self) -> type[np.generic]:
        if self.takes_bytes:
            return np.uint8
        return np.float16 if "16" in self._input.type else np.float32

    def choose_scaling(self, first_views: Tensor, second_views: Tensor) -> None:
        """Set ``scaling``, which no file records, to the one that best tells two views of an image from two images.

        Args:
            first_views: A batch of 8-bit RGB images.
            second_views: Another view of each of those images.
        """
        if self.takes_bytes:
            return

        def separation(scaling: str) -> float:
            self.scaling = scaling
            first = functional.normalize(self(first_views, ()))
            second = functional.normalize(self(second_views, ()))
            cosines = first @ second.T
            gap = cosines.diagonal().mean() - cosines.mean()
            return gap.nan_to_num(-1).item()

        self.scaling = max(SCALINGS, key=separation)

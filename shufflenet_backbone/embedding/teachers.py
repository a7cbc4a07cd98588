"""What gives the embeddings that a student learns: a file of them, or an ONNX model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.nn import functional

from ..errors import FileError, InputError, check_choice
from ..weights.imagenet import MEAN, STD

# What embedders expect of pixels from 0 to 255: the mean to take away, and what to divide by.
SCALINGS = {"-1..1": (127.5, 127.5), "0..255": (0, 1), "0..1": (0, 255), "imagenet": (MEAN, STD)}


class Teacher:
    """It is no ``nn.Module``, so it is never trained or saved."""

    dimensions: int

    def __call__(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Tensor:
        """A row for each image, on the CPU."""
        raise NotImplementedError

    def __deepcopy__(self, memo: object) -> "Teacher":
        return self  # EMA copies the student


def open_teacher(file: str, scaling: str | None = None, bgr: bool = False) -> Teacher:
    """By the file's suffix."""
    if not Path(file).is_file() or Path(file).suffix.lower() not in (".npy", ".onnx"):
        raise FileError(file, "a teacher must be an .onnx model, or an .npy file of its embeddings, that exists")
    return StoredTeacher(file) if file.lower().endswith(".npy") else OnnxTeacher(file, scaling, bgr)


class StoredTeacher(Teacher):
    """A row for each image under the data's root, sorted by path. It is read from the disk as it is needed."""

    def __init__(self, file: str) -> None:
        try:
            self._file, self._rows = file, np.lib.format.open_memmap(file, "r")
        except (ValueError, EOFError) as error:
            raise FileError(file, f"is not an array that NumPy saved: {error}") from None
        if self._rows.ndim != 2 or self._rows.shape[1] < 2 or self._rows.dtype.kind not in "fi":
            raise FileError(
                file, f"must hold a row of numbers for each image; got {self._rows.shape} of {self._rows.dtype}"
            )
        self.dimensions = self._rows.shape[1]

    def __call__(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Tensor:
        if len(self._rows) != (total := samples[0].image_total):
            cause = f"has {len(self._rows):,} rows, but the data has {total:,} images"
            raise FileError(self._file, f"{cause}. It needs one for each, of every split, sorted by path")
        if not np.isfinite(rows := self._rows[[sample.number for sample in samples]].astype(np.float32)).all():
            raise InputError(f"{self._file}: holds numbers that are not finite")
        return torch.from_numpy(rows)


class OnnxTeacher(Teacher):
    """Its file gives the input's layout, size and type. It sees each image as the student does, augmented."""

    def __init__(self, file: str, scaling: str | None = None, bgr: bool = False) -> None:
        from shufflenet_runtime.executors.quiet_onnxruntime import onnxruntime

        check_choice("model.distillation.scaling", scaling, (None, *SCALINGS))
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the student needs the cores next
        devices = [each for each in onnxruntime.get_available_providers() if each.startswith(("CUDA", "CPU"))]
        try:
            self._session = onnxruntime.InferenceSession(file, options, devices)
            (self._input,) = self._session.get_inputs()
            self._channels_last = self._input.shape[3] == 3
            self.takes_bytes = self._input.type == "tensor(uint8)"
            self.scaling, self._bgr = scaling or ("0..255" if self.takes_bytes else next(iter(SCALINGS))), bgr
            self.dimensions = self(torch.zeros(1, 3, 112, 112), ()).shape[1]
        except Exception as error:  # its exceptions share no narrower base
            raise InputError(f"{file}: is not an ONNX model from one colour image to a vector: {error}") from None

    def __call__(self, pixels: Tensor, samples: Sequence[BaseDataElement]) -> Tensor:
        batch, *sides = (self._input.shape[axis] for axis in ((0, 1, 2) if self._channels_last else (0, 2, 3)))
        images = pixels.cpu().float()
        if all(isinstance(side, int) for side in sides):
            images = functional.interpolate(images, sides, mode="bilinear", antialias=True)
        mean, std = (torch.tensor(each).view(-1, 1, 1) for each in SCALINGS[self.scaling])
        images = ((images - mean) / std).flip([1] * self._bgr)
        images = images.permute(0, 2, 3, 1) if self._channels_last else images
        dtype = np.uint8 if self.takes_bytes else np.float16 if "16" in self._input.type else np.float32
        rows, step = [], batch if isinstance(batch, int) else len(images)
        for part in images.split(step):
            full = np.resize(part.numpy().astype(dtype), (step, *part.shape[1:]))
            rows.append(self._session.run(None, {self._input.name: full})[0].reshape(step, -1)[: len(part)])
        return torch.from_numpy(np.concatenate(rows).astype(np.float32))

    def choose_scaling(self, first_views: Tensor, second_views: Tensor) -> None:
        """No file records it. The right one best tells two views of an image from views of two images."""

        def separation(scaling: str) -> float:
            self.scaling = scaling
            first, second = (functional.normalize(self(views, ())) for views in (first_views, second_views))
            cosines = first @ second.T
            return (cosines.diagonal().mean() - cosines.mean()).nan_to_num(-1).item()

        self.scaling = self.scaling if self.takes_bytes else max(SCALINGS, key=separation)

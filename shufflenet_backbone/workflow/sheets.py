"""Contact sheets of training samples and of predictions."""

import contextlib
from pathlib import Path

import numpy as np
from mmengine.dataset import BaseDataset

from shufflenet_runtime.drawing import contact_sheet
from shufflenet_runtime.images import read_image

from ..data.dataset import LabelledImages
from ..errors import FileError
from ..tasks.task import Task
from .predictor import Predictor


def _spread_indices(total: int, count: int) -> list[int]:
    return np.linspace(0, total - 1, min(count, total)).astype(int).tolist()


def draw_predictions(checkpoint: Path, config: Path, dataset: BaseDataset, sheet: Path) -> None:
    """Draw the checkpoint's predictions for up to eight images, spread evenly over the data set."""
    predictor, pictures = Predictor(checkpoint, str(config), engine="torch"), []
    for index in _spread_indices(len(dataset), 8):
        with contextlib.suppress(FileError):  # validation has named it
            image = read_image(dataset.get_data_info(index)["img_path"], predictor.spec.levels)
            pictures.append(predictor(image).draw(image, predictor.classes))
    if pictures:
        contact_sheet(pictures).save(sheet)


def draw_samples(task: Task, dataset: LabelledImages, sheet: Path) -> None:
    """Draw augmented samples with their labels."""
    pictures = []
    for index in _spread_indices(len(dataset), 16):
        sample = dataset[index]
        image = sample["inputs"].flip(0).permute(1, 2, 0).clamp(0, 255).byte().contiguous().numpy()
        pictures.append(task.truth(sample["data_samples"]).draw(image, dataset.classes))
    sheet.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(pictures).save(sheet)

"""Contact sheets of training samples and of predictions."""

from pathlib import Path

import numpy as np
from mmengine.dataset import BaseDataset

from shufflenet_runtime.images.drawing import contact_sheet

from ..data.dataset import LabelledImages
from ..data.own_results import SHEET_MARK
from ..inference.predictor import Predictor
from ..tasks.task import Task

MOST_LISTED = 2000


def draw_predictions(checkpoint: Path, config: Path, dataset: BaseDataset, sheet: Path) -> None:
    """Draw the checkpoint's predictions for a few of the data set's images."""
    predictor = Predictor(checkpoint, str(config), engine="torch")
    rows = range(0, len(dataset), len(dataset) // MOST_LISTED + 1)
    if pictures := predictor.trained.task.draw_predictions(
        predictor, [dataset.get_data_info(at)["img_path"] for at in rows]
    ):
        contact_sheet(pictures).save(sheet)


def draw_samples(task: Task, dataset: LabelledImages, sheet: Path) -> None:
    """Draw augmented samples with their labels."""
    pictures = []
    for index in np.linspace(0, len(dataset) - 1, min(16, len(dataset))).astype(int).tolist():
        sample = dataset[index]
        image = sample["inputs"].flip(0).permute(1, 2, 0).clamp(0, 255).byte().contiguous().numpy()
        pictures.append(task.truth(sample["data_samples"]).draw(image, dataset.classes))
    sheet.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(pictures).save(sheet, comment=SHEET_MARK)

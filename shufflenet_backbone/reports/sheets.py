"""Contact sheets of training samples and of predictions."""

from pathlib import Path

import numpy as np
from mmengine.dataset import BaseDataset

from shufflenet_runtime.images.drawing import contact_sheet
from shufflenet_runtime.pipeline import Pipeline

from ..data.dataset import LabelledImages
from ..data.own_results import SHEET_MARK
from ..tasks.task import Task

MOST_LISTED = 2000  # images, among which those to show are chosen
SHOWN_SAMPLES = 16


def draw_predictions(task: Task, model: Pipeline, dataset: BaseDataset, sheet: Path) -> None:
    """Draw the model's predictions for a few of the data set's images."""
    rows = range(0, len(dataset), len(dataset) // MOST_LISTED + 1)
    files = [dataset.get_data_info(row)["img_path"] for row in rows]
    pictures = task.reporter.draw_predictions(model, files)
    if pictures:
        contact_sheet(pictures).save(sheet)


def draw_samples(task: Task, dataset: LabelledImages, sheet: Path) -> None:
    """Draw augmented samples with their labels."""
    count = min(SHOWN_SAMPLES, len(dataset))
    pictures = []
    for row in np.linspace(0, len(dataset) - 1, count).astype(int).tolist():
        sample = dataset[row]
        rgb_planes = sample["inputs"].flip(0).clamp(0, 255).byte()
        image = rgb_planes.permute(1, 2, 0).contiguous().numpy()
        truth = task.reporter.truth_of(sample["data_samples"])
        pictures.append(truth.draw(image, dataset.classes))
    sheet.parent.mkdir(parents=True, exist_ok=True)
    contact_sheet(pictures).save(sheet, comment=SHEET_MARK)

"""torchvision's SSDLite-MobileNetV3, trained as ours is, for ``benchmarks.choosing`` to compare with."""

from pathlib import Path

import numpy as np
import torch
from mmengine import Config
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

from shufflenet_backbone.data.dataset import LabelledImages
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.runs.splits import read_split
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.tasks.registry import task_of

OUR_CONFIG = "ssdlite_shufflenet_g2_custom"
WARM_UP_EPOCHS = 2
BACKGROUND_CLASSES = 1  # torchvision's label 0 is the background, so its other labels are ours plus one


class RivalNetwork(torch.nn.Module):
    """The detector's backbone and head with random weights, which is the part of it that is timed.

    Args:
        classes: How many classes of object it finds.
    """

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=classes + BACKGROUND_CLASSES)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        feature_maps = list(self.model.backbone(images).values())
        return tuple(tree_leaves(self.model.head(feature_maps)))


def train_rival(data_root: str, result_file: Path) -> None:
    """Train it from scratch, with the augmentation, optimiser and schedule of our SSDLite config for small data.

    Args:
        data_root: The data to train on and to score on.
        result_file: Where to save its number of ``classes`` and its ``mAP``. The weights are not kept.
    """
    config = read_config(OUR_CONFIG)
    recipe = task_of(config).with_data(config, data_root)
    train = _read_data(recipe, "train_dataloader")
    val = _read_data(recipe, "val_dataloader")
    classes = len(train.classes)
    model = ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=classes + BACKGROUND_CLASSES, score_thresh=0.02
    )
    _train(model, train, config)
    torch.save(dict(classes=classes, mAP=_score(model, val)), result_file)


def _read_data(recipe: Config, loader: str) -> LabelledImages:
    """Return the data set of one of the recipe's loaders, with its pipeline."""
    task = task_of(recipe)
    data = read_split(task, recipe, task.settings.read(recipe), loader)
    return data.with_pipeline(recipe[loader].dataset.pipeline)


def _train(model: torch.nn.Module, data: LabelledImages, config: Config) -> None:
    epochs = config.train_cfg.max_epochs
    optimizer_settings = config.optim_wrapper.optimizer
    loader = DataLoader(data, config.train_dataloader.batch_size, shuffle=True, drop_last=True, collate_fn=list)
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=optimizer_settings.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        max_lr=optimizer_settings.lr,
        total_steps=epochs * len(loader),
        pct_start=WARM_UP_EPOCHS / epochs,
        cycle_momentum=False,
    )
    for _ in range(epochs):
        for samples in loader:
            images = [sample["inputs"] / 255 for sample in samples]
            truths = [sample["data_samples"].gt_instances for sample in samples]
            targets = [dict(boxes=truth.bboxes, labels=truth.labels + BACKGROUND_CLASSES) for truth in truths]
            optimizer.zero_grad()
            losses = model(images, targets)
            sum(losses.values()).backward()
            optimizer.step()
            schedule.step()


@torch.no_grad()
def _score(model: torch.nn.Module, data: LabelledImages) -> float:
    """Return the model's mAP."""
    model.eval()
    results = []
    for index in range(len(data)):
        sample = data[index]
        data_sample = sample["data_samples"]
        (detections,) = model([sample["inputs"] / 255])
        boxes = detections["boxes"].numpy() / np.tile(data_sample.scale_factor, 2)
        labels = detections["labels"].numpy() - BACKGROUND_CLASSES
        results.append((data_sample.truth, boxes, detections["scores"].numpy(), labels))
    metric = BoxMetric()
    metric.dataset_meta = data.metainfo
    return metric.compute_metrics(results)["mAP"]

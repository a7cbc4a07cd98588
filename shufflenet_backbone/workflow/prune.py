"""Pruning a checkpoint."""

from pathlib import Path
from typing import Any

import numpy as np

from ..deploy.pruning import multiply_adds, prune
from ..errors import FileError
from ..weights.files import write_checkpoint
from .predictor import Predictor
from .stored_configs import training_data


def prune_checkpoint(predictor: Predictor, macs: float, out: Path) -> tuple[int, int]:
    """Write the smaller checkpoint, and return the multiply-adds before and after, for a 640x480 photograph."""
    if out.exists():
        raise FileError(out, "exists already; give a new file with --out")
    trained, model = predictor.trained, predictor.model
    example = model.data_preprocessor(trained.batch_of(np.zeros((480, 640, 3), np.uint8)))["inputs"]
    smaller: Any = prune(model, example, macs)
    config = trained.config.to_dict()
    config["model"]["backbone"]["bottlenecks"] = smaller.backbone.bottlenecks
    config["train_dataloader"] = dict(dataset=training_data(trained.meta))  # calibration looks for it
    meta = dict(config=config, dataset_meta=dict(classes=trained.classes), seen=trained.meta.get("seen"))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(out, dict(meta=meta, state_dict=smaller.state_dict()))
    return multiply_adds(model, example), multiply_adds(smaller, example)

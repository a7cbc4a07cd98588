"""Pruning a checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..configs.stored import training_data
from ..errors import FileError
from ..inference.predictor import Predictor
from ..pruning import multiply_adds, prune
from ..weights.files import write_checkpoint


def prune_checkpoint(
    checkpoint: str,
    macs: float,
    out: Path | None = None,
    config: str | None = None,
    cfg_options: Mapping[str, object] | None = None,
) -> tuple[Path, int, int]:
    """Write the smaller checkpoint. Return it, and the multiply-adds before and after for a 640x480 photograph."""
    predictor = Predictor(checkpoint, config, engine="torch", cfg_options=cfg_options)
    if (out := out or predictor.trained.path.with_name("pruned.pth")).exists():
        raise FileError(out, "exists already; give a new file with --out")
    trained, model = predictor.trained, predictor.model
    example = model.data_preprocessor(trained.batch_of(np.zeros((480, 640, 3), np.uint8)))["inputs"]
    smaller: Any = prune(model, example, macs)
    stored = trained.config.to_dict()
    stored["model"]["backbone"]["bottlenecks"] = smaller.backbone.bottlenecks
    stored["train_dataloader"] = dict(dataset=training_data(trained.meta))  # calibration looks for it
    meta = dict(config=stored, dataset_meta=dict(classes=trained.classes), seen=trained.meta.get("seen"))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(out, dict(meta=meta, state_dict=smaller.state_dict()))
    return out, multiply_adds(model, example), multiply_adds(smaller, example)

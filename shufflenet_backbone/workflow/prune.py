"""``shufflenet prune``, as a function."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..configs.stored import training_data
from ..errors import FileError
from ..inference.predictor import Predictor
from ..inference.specs import SpecWriter
from ..pruning import multiply_adds, prune
from ..weights.files import write_checkpoint

_PHOTO_SHAPE = (480, 640, 3)


def prune_checkpoint(
    checkpoint: str,
    macs: float,
    out: Path | None = None,
    config: str | None = None,
    cfg_options: Mapping[str, object] | None = None,
) -> tuple[Path, int, int]:
    """Write a checkpoint whose backbone has fewer channels.

    Args:
        checkpoint: The file to prune.
        macs: The share of the model's multiply-adds to keep.
        out: A new file. By default, ``pruned.pth`` beside the checkpoint.
        config: A config file or a shipped config's name, in place of the checkpoint's own.
        cfg_options: Settings of the config to override, by their dotted keys.

    Returns:
        The new file, and the multiply-adds for a 640x480 photo before and after.
    """
    predictor = Predictor(checkpoint, config, engine="torch", cfg_options=cfg_options)
    trained = predictor.trained
    out = out or trained.path.with_name("pruned.pth")
    if out.exists():
        raise FileError(out, "exists already; give a new file with --out")
    model = predictor.model
    batch = trained.preparation.batch_of(np.zeros(_PHOTO_SHAPE, np.uint8))
    example = model.data_preprocessor(batch)["inputs"]
    smaller: Any = prune(model, example, macs)

    stored = trained.config.to_dict()
    stored["model"]["backbone"]["bottlenecks"] = smaller.backbone.bottlenecks
    stored["train_dataloader"] = dict(dataset=training_data(trained.meta))  # calibration looks for it
    state = smaller.state_dict()
    meta = dict(
        config=stored,
        dataset_meta=dict(classes=trained.classes),
        spec=SpecWriter(trained.task, trained.config)(smaller, state, {}),  # the old thresholds no longer hold
        seen=trained.meta.get("seen"),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(out, dict(meta=meta, state_dict=state))
    return out, multiply_adds(model, example), multiply_adds(smaller, example)

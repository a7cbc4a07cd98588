"""What a checkpoint's weights have been trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..configs.stored import training_data
from ..data.dataset import LabelledImages
from ..data.hold_out import HOLD_OUT_EVERY
from ..data.repeats import Seen, radius_for
from ..errors import FileError
from ..tasks.registry import task_of

_LOCATING = (
    "data_root",
    "ann_file",
    "image_dir",
    "format",
    "ignore",
    "label_column",
    "unlabelled",
    "classes",
    "mask_classes",
    "white_is_a_class",
)


def seen_by(meta: Mapping[str, Any], source: Path, present: LabelledImages, advice: str) -> Seen:
    """The checkpoint's own record. For one from before such records, it is made from its training data.

    Those held out every fifth image by position, and kept a digest of the file names to know the data by.
    ``present`` is the data in hand, which may be that data in a new place.
    """
    if record := Seen.load(meta):
        return record
    options = training_data(meta)
    digest = options.get("hold_out") if isinstance(options.get("hold_out"), str) else None
    original = present if digest == present.names_digest else read_training_data(meta)
    if original and digest is None:
        return Seen.of(original.images, radius_for(original.images))
    if original and original.names_digest == digest:
        return Seen.of(original.images[original.places % HOLD_OUT_EVERY != 0], radius_for(original.images))
    if not options or not set(options.get("classes") or [None]) <= set(present.classes):
        return Seen()

    # Its data has moved or changed. Data of its classes is taken for that, unless it is far too small to be.
    nearby = present if present.unsplit or present.split == "train" else read_training_data(meta, root=present.root)
    trained_on = (meta.get("steps_per_epoch", 1) - 1) * meta["config"]["train_dataloader"].get("batch_size", 1)
    if not nearby or 2 * len(nearby) < trained_on:
        return Seen()
    if present.unsplit or (digest and present.root.resolve() == Path(options["data_root"]).resolve()):
        raise FileError(
            source,
            f"was trained on {options['data_root']}, which has moved or changed, and it has no fingerprints of its "
            f"images. So they may be those in {present.root}. Restore that folder, or {advice}",
        )
    return Seen.of(nearby.images, radius_for(nearby.images))


def read_training_data(
    meta: Mapping[str, Any], split: str = "train", root: Path | None = None
) -> LabelledImages | None:
    """A whole split of the data that a checkpoint was trained on, if that is still there or is at ``root``."""
    options = {**training_data(meta), **(dict(data_root=root) if root else {})}
    if not training_data(meta) or not Path(options["data_root"]).is_dir():
        return None
    located = {key: options[key] for key in _LOCATING if key in options}
    if split != "train" and located.get("ann_file"):
        loader = meta["config"].get("test_dataloader", {}).get("dataset", {})
        located |= {key: loader.get(key) for key in ("ann_file", "image_dir")}
    return task_of(meta["config"]).dataset(**located, split=split, hold_out=False, strict=False) or None

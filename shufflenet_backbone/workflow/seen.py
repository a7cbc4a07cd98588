"""What a checkpoint's weights have been trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..data.dataset import LabelledImages
from ..data.hold_out import HOLD_OUT_EVERY
from ..data.repeats import Seen, radius_for
from ..errors import FileError
from .stored_configs import training_data
from .tasks import task_of

_LOCATING = ("data_root", "ann_file", "image_dir", "format", "classes", "mask_classes", "white_is_a_class")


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
    if digest is None:
        return Seen.of(original.images, radius_for(original.images)) if original else Seen()
    if original and original.names_digest == digest:
        return Seen.of(original.images[original.places % HOLD_OUT_EVERY != 0], radius_for(original.images))
    same_folder = present.root.resolve() == Path(options["data_root"]).resolve()
    if (present.unsplit or same_folder) and set(present.classes) == set(options.get("classes") or ()):
        raise FileError(
            source,
            f"was trained on {options['data_root']}, which has moved or changed, and it has no fingerprints of its "
            f"images. So they may be those in {present.root}. Restore that folder, or {advice}",
        )
    return Seen()


def read_training_data(meta: Mapping[str, Any], split: str = "train") -> LabelledImages | None:
    """A whole split of the data that a checkpoint was trained on, if that is still there."""
    options = training_data(meta)
    if not options or not Path(options["data_root"]).is_dir():
        return None
    located = {key: options[key] for key in _LOCATING if key in options}
    if split != "train" and located.get("ann_file"):
        loader = meta["config"].get("test_dataloader", {}).get("dataset", {})
        located |= {key: loader.get(key) for key in ("ann_file", "image_dir")}
    return task_of(meta["config"]).dataset(**located, split=split, hold_out=False, strict=False) or None

"""What a checkpoint's weights have been trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..configs.checking import arguments_of
from ..configs.stored import config_in, training_data
from ..data.dataset import LabelledImages
from ..data.repeats import Seen, radius_for
from ..errors import FileError
from ..tasks.registry import task_of

# A run chose these arguments of its data set for itself. The others say how to read the files, so they are reused.
_CHOSEN_BY_THE_RUN = ("split", "pipeline", "hold_out", "named_only", "strict", "lazy_init")


def seen_by(meta: Mapping[str, Any], source: Path, present: LabelledImages, advice: str) -> Seen:
    """Return the checkpoint's record of its training images.

    A checkpoint from before such records is taken to have seen all of its training split. If that cannot be found,
    and the data in hand could be it, this raises an error that ends with ``advice``.

    Args:
        meta: The checkpoint's ``meta``.
        source: The checkpoint's path.
        present: The data in hand, which may be the training data in a new place.
    """
    record = Seen.load(meta)
    if record:
        return record
    arguments = training_data(meta)
    original = read_training_data(meta)
    # Those runs noted a hold-out by a digest of the files' names, and that says nothing of which files were held out.
    had_a_hold_out = isinstance(arguments.get("hold_out"), str)
    if original and not had_a_hold_out:
        return _all_of(original)

    is_a_training_split = present.unsplit or present.split == "train"
    nearby = present if is_a_training_split else read_training_data(meta, root=present.root)
    if nearby is None or not _could_be_its_data(meta, nearby):
        return _all_of(original)
    is_the_same_folder = present.root.resolve() == Path(arguments["data_root"]).resolve()
    if present.unsplit or (had_a_hold_out and is_the_same_folder):
        raise FileError(
            source,
            f"was trained on {arguments['data_root']}, and has no fingerprints of its images. So they may be those in "
            f"{present.root}. Use images that it has not seen, or {advice}",
        )
    return _all_of(nearby).including(_all_of(original))


def read_training_data(
    meta: Mapping[str, Any], split: str = "train", root: Path | None = None
) -> LabelledImages | None:
    """Return a whole split of the data that a checkpoint was trained on, if that is still there or is at ``root``."""
    stored = dict(training_data(meta))
    if stored and root:
        stored["data_root"] = root
    if not stored or not Path(stored["data_root"]).is_dir():
        return None
    dataset = task_of(meta["config"]).dataset
    arguments = {key: stored[key] for key in arguments_of(dataset) if key in stored and key not in _CHOSEN_BY_THE_RUN}
    if split != "train" and arguments.get("ann_file"):  # which names the files of one split
        test_data = meta["config"].get("test_dataloader", {}).get("dataset", {})
        arguments |= {key: test_data.get(key) for key in ("ann_file", "image_dir")}
    data = dataset(**arguments, split=split, hold_out=False, strict=False)
    return data if len(data) else None


def _all_of(data: LabelledImages | None) -> Seen:
    return Seen() if data is None else Seen.of(data.images, radius_for(data.images))


def _could_be_its_data(meta: Mapping[str, Any], data: LabelledImages) -> bool:
    """Return whether the data has the checkpoint's classes, and is not far too small to have been trained on."""
    classes = training_data(meta).get("classes")
    if not classes or not set(classes) <= set(data.classes):
        return False
    batch_size = config_in(meta)["train_dataloader"].get("batch_size", 1)
    trained_on = (meta.get("steps_per_epoch", 1) - 1) * batch_size
    return 2 * len(data) >= trained_on

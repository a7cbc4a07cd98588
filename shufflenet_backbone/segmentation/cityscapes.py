"""Cityscapes has a tree of its own, and two numberings of its classes: labelIds and trainIds."""

from pathlib import Path

from ..data.folders import files_under
from ..data.tree import Tree

# The 19 evaluated classes in the order of their trainIds, each with its labelId.
LABEL_IDS = {
    "road": 7, "sidewalk": 8, "building": 11, "wall": 12, "fence": 13, "pole": 17, "traffic light": 19,
    "traffic sign": 20, "vegetation": 21, "terrain": 22, "sky": 23, "person": 24, "rider": 25, "car": 26,
    "truck": 27, "bus": 28, "train": 31, "motorcycle": 32, "bicycle": 33,
}  # fmt: skip
LABEL_ID_COUNT = 34
LABEL_IDS_SUFFIX = "_gtFine_labelIds.png"
TRAIN_IDS_SUFFIX = "_gtFine_labelTrainIds.png"
IMAGE_SUFFIX = "_leftImg8bit.png"


def find_folder(tree: Tree, name: str) -> Path | None:
    """Return one of Cityscapes' folders at any depth, since each archive may have been unpacked into its own.

    Args:
        tree: The data set's files.
        name: ``"leftImg8bit"`` or ``"gtFine"``. The result is None if no image lies under a folder of that name.
    """
    for image in tree.images:
        above, is_under_it, _ = f"/{tree.relative(image)}".partition(f"/{name}/")
        if is_under_it:
            return Path(f"{tree.root}{above}", name)
    return None


def pairs(image_root: Path, mask_root: Path, split: str) -> list[tuple[str, str]]:
    """Return each image of a split with its mask: the labelIds file, or the trainIds file if only that exists.

    Args:
        image_root: The folder ``leftImg8bit``.
        mask_root: The folder ``gtFine``.
        split: ``"train"``, ``"val"`` or ``"test"``.
    """
    images_and_masks = []
    for image in files_under(image_root / split, [IMAGE_SUFFIX.lower()]):
        shared_part = image[len(str(image_root)) : -len(IMAGE_SUFFIX)]
        mask = f"{mask_root}{shared_part}{LABEL_IDS_SUFFIX}"
        train_ids_mask = f"{mask_root}{shared_part}{TRAIN_IDS_SUFFIX}"
        if not Path(mask).is_file() and Path(train_ids_mask).is_file():
            mask = train_ids_mask
        images_and_masks.append((image, mask))
    return images_and_masks

"""Cityscapes' tree and its two numberings of classes."""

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
LABEL_IDS_SUFFIX, TRAIN_IDS_SUFFIX = "_gtFine_labelIds.png", "_gtFine_labelTrainIds.png"
IMAGE_SUFFIX = "_leftImg8bit.png"


def find_folder(tree: Tree, name: str) -> Path | None:
    """Each archive may have been unpacked into a folder of its own."""
    found = (
        file.partition(f"/{name}/")[0]
        for file in map("/{}".format, map(tree.relative, tree.images))
        if f"/{name}/" in file
    )
    return next((Path(f"{tree.root}{above}", name) for above in found), None)


def pairs(image_root: Path, mask_root: Path, split: str) -> list[tuple[str, str]]:
    """Each image of a split with its mask: the labelIds file, or the trainIds file if only that exists."""
    found = []
    for image in files_under(image_root / split, [IMAGE_SUFFIX.lower()]):
        stem = f"{mask_root}{image[len(str(image_root)) : -len(IMAGE_SUFFIX)]}"
        masks = stem + LABEL_IDS_SUFFIX, stem + TRAIN_IDS_SUFFIX
        found.append((image, next((mask for mask in masks if Path(mask).is_file()), masks[0])))
    return found

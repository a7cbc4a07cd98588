"""Boxes from any format, checked against their images."""

import os
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from ..data.dataset import LabelledImages, pack_paths
from ..data.folders import LenientPaths
from ..data.images import Orientation, check_image
from ..errors import FileError, InputError
from .formats import READERS, Annotations, coco
from .formats.annotations import BOX, UNKNOWN_AREA


@DATASETS.register_module()
class BoxData(LabelledImages):
    """Detection data in COCO, YOLO or Pascal VOC format.

    Args:
        format: ``"coco"``, ``"yolo"`` or ``"voc"``. By default, the first of these that is found.
        ann_file: A COCO JSON file, relative to ``data_root``, in place of searching for one.
        image_dir: The folder of that file's images, likewise.
    """

    LAYOUTS = (
        "COCO JSON (annotations/instances_train2017.json, train.json or train/*.json), YOLO (data.yaml) "
        "and Pascal VOC (Annotations/*.xml)"
    )

    def __init__(
        self, format: str | None = None, ann_file: str | None = None, image_dir: str | None = None, **common: Any
    ) -> None:
        if format not in (None, *READERS):
            raise InputError(f"format must be one of {', '.join(READERS)}; got {format!r}")
        self.format, self.json_file, self.image_dir = format, ann_file, image_dir
        self.boxes = np.empty(0, BOX)
        super().__init__(**common)

    def read(self) -> None:
        found = self.read_annotations()
        chosen = self.share_of_unsplit(found.images) if found.unsplit else np.arange(len(found.images))
        boxes = found.boxes[np.isin(found.boxes["image"], chosen)]
        boxes["image"] = np.searchsorted(chosen, boxes["image"])
        boxes["label"] = self.label_table(found.classes, found.source)[boxes["label"]]
        boxes = boxes[boxes["label"] >= 0]
        self._keep(boxes[np.argsort(boxes["image"], kind="stable")], len(chosen))

        paths, lenient = [], LenientPaths()
        self.sizes = np.zeros((len(chosen), 2), np.int32)
        for index, row in enumerate(self.checking(chosen, len(chosen))):
            paths.append(lenient.find_text(found.images[row]))
            with self.problems.collected():
                self._measure(index, paths[-1], found.sizes[row])
        self.paths = pack_paths(paths)
        self._mend_boxes(found)
        if len(self) and self.split == "train" and not self.counts().any() and not self.problems.errors:
            raise FileError(found.source, "has no boxes to train on")

    def read_annotations(self) -> Annotations:
        if self.json_file:
            image_dir = None if self.image_dir is None else self.root / self.image_dir
            return coco.read_file(self.root / self.json_file, self.root, self.problems, image_dir)
        for name in [self.format] if self.format else READERS:
            if found := READERS[name](self.root, self.split, self.problems):
                return found
        raise FileError(self.root, f"has no {self.split} annotations. {self.expected_layouts()}")

    def boxes_of(self, index: int) -> np.ndarray:
        return self.boxes[self._starts[index] : self._starts[index + 1]]

    def labels_of(self, index: int) -> dict[str, Any]:
        boxes = self.boxes_of(index)
        columns = zip(boxes["box"].tolist(), boxes["label"].tolist(), boxes["crowd"].tolist(), strict=True)
        instances = [dict(bbox=box, bbox_label=label, ignore_flag=crowd) for box, label, crowd in columns]
        width, height = self.sizes[index].tolist()
        return dict(width=width, height=height, instances=instances, truth=boxes)

    def counts(self) -> np.ndarray:
        return np.bincount(self.boxes["label"][~self.boxes["crowd"]], minlength=len(self.classes))

    def _keep(self, boxes: np.ndarray, images: int) -> None:
        self.boxes, self._starts = boxes, np.searchsorted(boxes["image"], np.arange(images + 1))

    def _measure(self, index: int, path: str, recorded: tuple[int, int]) -> None:
        size, orientation = check_image(path)
        if all(recorded) and recorded != size:
            if not (orientation.transpose and recorded == size[::-1]):
                sizes = "is {}x{}, but its labels were made for {}x{}".format(*size, *recorded)
                raise FileError(path, sizes)
            # The labelling tool ignored the EXIF rotation, so the boxes are on the stored pixels.
            boxes = self.boxes_of(index)
            boxes["box"] = _turn(boxes["box"], orientation, size)
        self.sizes[index] = size

    def _mend_boxes(self, found: Annotations) -> None:
        boxes = self.boxes[self.sizes[self.boxes["image"], 0] > 0]  # of readable images
        limits = np.tile(self.sizes[boxes["image"]], 2)
        corners = boxes["box"] * (limits if found.relative else 1)
        boxes["box"] = corners.clip(0, limits)
        extents = boxes["box"][:, 2:] - boxes["box"][:, :2]
        usable = (extents > 0).all(1)
        overhanging = usable & (np.abs(corners - corners.clip(0, limits)) > 1).any(1)
        boxes["area"] = np.where(boxes["area"] <= UNKNOWN_AREA, extents.prod(1), boxes["area"])
        for affected, outcome in ((~usable, "of zero area dropped"), (overhanging, "past the edge clipped")):
            for image, count in zip(*np.unique(boxes["image"][affected], return_counts=True), strict=True):
                self.problems.note(os.fsdecode(self.paths[image]), f"{count} box{'es' * int(count > 1)} {outcome}")
        self._keep(boxes[usable], len(self))


def _turn(boxes: np.ndarray, orientation: Orientation, upright_size: tuple[int, int]) -> np.ndarray:
    corners = boxes.reshape(-1, 2, 2)[..., :: -1 if orientation.transpose else 1]
    mirrored = np.subtract(upright_size, corners[:, ::-1])
    return np.where([orientation.mirror_x, orientation.mirror_y], mirrored, corners).reshape(-1, 4)

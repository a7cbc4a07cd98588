"""Detection, as the commands see it."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmdet.datasets import CocoDataset
from mmdet.structures.bbox import get_box_tensor
from mmengine import Config, ConfigDict
from mmengine.dist import is_main_process
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Boxes, ListedBoxes, ListedInstances

from ..configs.parts import datasets_in, dicts_in, leaves, replace_dataset, steps_in, unsafe_part
from ..data.dataset import LabelledImages
from ..errors import InputError
from ..tasks.shapes import SHAPES, scenes
from ..tasks.task import StoredConfig, Task, names
from ..training.schedule import set_epochs
from .anchors import COCO_SIZE, fit_anchors, ssd_strides
from .augment import SMALLEST_CROP
from .dataset import BoxData
from .handedness import is_ambidextrous
from .metric import COCO_LIMIT
from .sizing import (
    HARMLESS_STRETCH,
    SMALLEST_FOUND,
    TILE_INPUT,
    aspect_limits_for,
    epochs_for,
    shares_of_image,
    size_for,
    window_for,
    windows_per_image,
)

META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
_KEPT_BYTES = 400_000_000  # in each worker: decoding a large image costs more than training on a window of it
_COCO_SPLIT = re.compile(rb"(val|test)201[457]")
_COCO_SIZED = 50_000  # images. With these and COCO's classes, a run keeps the published way of resizing
BOXES_PER_OBJECT = 2  # of the most crowded image: room for a fuller one, and for some false boxes
CANDIDATES_PER_BOX = 10
_DECODING = "score_thr nms_pre nms max_per_img"


class Detection(Task):
    """COCO's mAP on boxes."""

    name = "detection"
    dataset = BoxData
    counted = "boxes"
    score = "coco/mAP"
    least_classes = 1
    reporter = "BoxReporter"
    has_results_format = True
    first_config = "nanodet_shufflenet_v2_custom"
    augmenting_steps = ("ZoomCropFlip",)
    safe_types = Task.safe_types | names(
        """
        SSDLite SSDLiteHead ListedAnchors AnchorFreeDetector PerCellHead LitePAN DistributionHead GhostPAN
        BatchedExpMomentumEMA BoxData BoxMetric ZoomCropFlip PackDetInputs DetDataPreprocessor
        SingleStageDetector RetinaNet FasterRCNN FCOS ATSS GFL FPN PAFPN SSDNeck
        SSDHead RetinaHead RPNHead FCOSHead ATSSHead GFLHead StandardRoIHead Shared2FCBBoxHead
        SingleRoIExtractor RoIAlign AnchorGenerator SSDAnchorGenerator DeltaXYWHBBoxCoder nms
        MaxIoUAssigner ATSSAssigner DynamicSoftLabelAssigner PseudoSampler RandomSampler
        CrossEntropyLoss FocalLoss L1Loss SmoothL1Loss IoULoss GIoULoss QualityFocalLoss DistributionFocalLoss
        RTMDet CSPNeXtPAFPN RTMDetSepBNHead MlvlPointGenerator DistancePointBBoxCoder
        YOLOX YOLOXPAFPN YOLOXHead SimOTAAssigner BatchSyncRandomResize MaskRCNN FCNMaskHead OutlineMetric
        """
    )
    settings: ClassVar = dict(
        fitted_anchors=["SSDLite"],
        mosaic=["ZoomCropFlip"],
        input_pixels=(),
        training_pixels=(),
        crowds_are_objects=(),
        label_format=(),
        unlabelled=(),
        tile=["ZoomCropFlip"],
    )
    stock_sections: ClassVar = {"model.train_cfg": "assigner sampler allowed_border pos_weight"} | {
        f"model.test_cfg{stage}": f"{_DECODING} min_bbox_size mask_thr_binary" for stage in ("", ".rpn", ".rcnn")
    }

    def sections(self, model: ConfigDict) -> Mapping[str, str] | None:
        decoding = {"model.test_cfg": _DECODING, "model.test_cfg.nms": "iou_threshold"}
        matching = {
            "model.train_cfg": "assigner neg_pos_ratio smoothl1_beta",
            "model.train_cfg.assigner": "pos_iou_thr neg_iou_thr",
        }
        by_type = dict(SSDLite=decoding | matching, AnchorFreeDetector=decoding | {"model.train_cfg": "assigner"})
        return by_type.get(model.get("type"))

    def smallest_batch(self, model: ConfigDict) -> int:
        return 2 if model.type == "SSDLite" else 1

    def take_fitted(self, config: Config, stored: StoredConfig, overridden: Sequence[str]) -> None:
        if config.model.type == "SSDLite" and (anchors := self._stored_anchors(stored)):
            config.model.bbox_head.anchor_generator = anchors
        own = {key: value for key, value in leaves(config.model, "model") if key not in overridden}
        for key, limit in leaves(stored.get("model"), "model"):
            if key.endswith(("max_per_img", "nms_pre")) and key in own and limit > own[key]:
                config.merge_from_dict({key: limit})

    def _stored_anchors(self, stored: StoredConfig) -> dict[str, object] | None:
        """The anchor generator of an SSDLite checkpoint, if it is safe to build."""
        anchors = next((head.get("anchor_generator") for head in steps_in(stored, "SSDLiteHead")), None)
        if not isinstance(anchors, dict) or unsafe_part(anchors, self.safe_types):
            return None
        return {key: value for key, value in anchors.items() if key != "_scope_"}

    def write_demo(self, root: Path) -> None:
        (root / "annotations").mkdir(parents=True)
        categories = [dict(id=label + 1, name=name) for label, name in enumerate(SHAPES)]
        for split, count in dict(train=320, val=48).items():
            (root / f"{split}2017").mkdir()
            images: list[dict[str, Any]] = []
            boxes: list[dict[str, object]] = []
            for image_id, scene in enumerate(scenes(split, count, side=320, grid=2)):
                images.append(dict(id=image_id, file_name=f"{image_id:04}.jpg", width=320, height=320))
                scene.image.save(root / f"{split}2017" / images[-1]["file_name"], quality=90)
                for box, label in zip(scene.boxes, scene.labels, strict=True):
                    identity = dict(id=len(boxes) + 1, image_id=image_id, category_id=label + 1)
                    boxes.append(dict(identity, bbox=box, area=box[2] * box[3], iscrowd=0))
            content = json.dumps(dict(images=images, annotations=boxes, categories=categories))
            (root / "annotations" / f"instances_{split}2017.json").write_text(content)

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        return set(classes) == set(CocoDataset.METAINFO["classes"])

    def is_benchmark_split(self, data: LabelledImages) -> bool:
        # Anything that a COCO model has labelled has COCO's classes, so the folder's name must say so too.
        return super().is_benchmark_split(data) and all(map(_COCO_SPLIT.search, data.paths))

    def may_mirror(self, data: LabelledImages) -> bool:
        assert isinstance(data, BoxData)
        return super().may_mirror(data) or is_ambidextrous(data)  # unlike the other tasks, detection gains by it

    def adopt(self, config: Config, any_dataset: bool) -> None:
        datasets = datasets_in(config)
        if any(step.get("with_seg") for step in dicts_in(datasets)):
            return
        with_masks = _has_masks(config)
        for loader, stock in datasets.items():
            if stock["type"] == "BoxData" or not (any_dataset or stock["type"] == "CocoDataset"):
                continue
            files = {} if any_dataset else dict(ann_file=stock["ann_file"])
            if files and (prefix := stock.get("data_prefix", {}).get("img")) is not None:
                files["image_dir"] = prefix
            ours = replace_dataset(config, loader, "BoxData", **files, **dict(with_masks=True) if with_masks else {})
            for step in steps_in([ours["pipeline"], config.get("custom_hooks")], "LoadAnnotations"):
                step.pop("poly2mask", None)  # our masks are runs, whatever they were drawn from
            if loader != "train_dataloader":
                boxes = dict(type="BoxMetric", per_class=loader == "test_dataloader")
                config[loader.replace("dataloader", "evaluator")] = (
                    [boxes, dict(type="OutlineMetric")] if with_masks else boxes
                )
                for step in steps_in(ours["pipeline"], "PackDetInputs"):
                    step["meta_keys"] = (*step.get("meta_keys", META_KEYS), "truth", *["instances"] * with_masks)

    def fit(self, config: Config, data: LabelledImages, started_from: StoredConfig) -> None:
        assert isinstance(data, BoxData)
        _fit_size_and_epochs(config, data)
        if not (self.is_benchmark(data.classes) and len(data) > _COCO_SIZED) and not config.get("tile"):
            for step in steps_in(datasets_in(config), "SmoothStretch"):
                size = Size.of_setting(config.get("image_size") or step["size"])
                step.setdefault("aspect_limits", aspect_limits_for(data, size))
        for metric in steps_in(config.get("val_evaluator"), "BoxMetric"):
            metric.setdefault("choose_threshold", True)
        if config.model.type != "SSDLite" or not config.get("fitted_anchors"):
            return
        if (
            anchors := self._stored_anchors(started_from)
        ) is None:  # a checkpoint's box layers were trained for its own
            boxes = data.boxes[~data.boxes["crowd"]]
            sizes = (boxes["box"][:, 2:] - boxes["box"][:, :2]) / data.images["size"][boxes["image"]]
            anchors = fit_anchors(sizes * np.array(_input_size(config) or COCO_SIZE), config.fitted_anchors)
        config.model.bbox_head.anchor_generator = anchors

    def remarks_on(self, config: Config, data: LabelledImages) -> list[str]:
        assert isinstance(data, BoxData)
        if (sides := _input_size(config)) is None:
            return []
        size = Size(*sides)
        across = np.sqrt(shares_of_image(data) * size.width * size.height)
        spread = ", ".join(f"{share}% are under {np.percentile(across, share):.0f}" for share in (10, 50, 90))
        remarks = [f"Objects' sizes in pixels, at the model's input of {size}: {spread}."]
        if (tiny := np.mean(across < SMALLEST_FOUND)) > 0.01:
            remarks.append(f"{tiny:.0%} are under {SMALLEST_FOUND}, and will seldom be found; raise --image-size.")
        return remarks

    def fit_limits(self, config: Config, data: LabelledImages) -> None:
        assert isinstance(data, BoxData)
        if (most := data.most_objects()) <= COCO_LIMIT and self.is_benchmark(data.classes):
            return
        if any(key.endswith("max_per_img") for key in config.get("overridden", ())):
            return
        for settings in dicts_in([config.model.get("test_cfg"), config.model.get("train_cfg")]):
            if 0 < settings.get("max_per_img", 0) < BOXES_PER_OBJECT * most:
                settings["max_per_img"] = BOXES_PER_OBJECT * most
                if settings.get("nms_pre", 0) > 0:
                    settings["nms_pre"] = max(settings["nms_pre"], CANDIDATES_PER_BOX * BOXES_PER_OBJECT * most)

    def follow_settings(self, config: Config, trained_as: StoredConfig | None) -> None:
        if self.sections(config.model) and (kind := config.model.test_cfg.nms.get("type", "nms")) != "nms":
            raise InputError(f"{config.model.type} has only plain NMS; got model.test_cfg.nms.type={kind!r}")
        _read_no_more_than_needed(config)
        for step in steps_in(datasets_in(config), "ZoomCropFlip"):
            step.update(dict(mosaic=config.mosaic) if "mosaic" in config else {})
            step.update(dict(window=tuple(Size.of_setting(config.tile))) if config.get("tile") else {})
        size, trained_size = _input_size(config), _input_size(trained_as or {})
        if size and trained_size:
            reshaped = size[0] * trained_size[1] != size[1] * trained_size[0]
            _keep_aspect_limits(config, trained_as or {}, reshaped)
        if config.model.type != "SSDLite" or size is None or size == trained_size:
            return
        for anchors in steps_in(config.model, "SSDAnchorGenerator"):
            strides = [tuple(each) if isinstance(each, list) else each for each in anchors["strides"]]
            if strides in (ssd_strides(known, len(strides)) for known in (COCO_SIZE, trained_size or COCO_SIZE)):
                anchors["strides"] = ssd_strides(size, len(strides))

    def truth(self, sample: BaseDataElement) -> Boxes:
        truth = sample.gt_instances
        return Boxes(get_box_tensor(truth.bboxes).numpy(), np.full(len(truth), np.nan), truth.labels.numpy())

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        found = sample.pred_instances.cpu().numpy()
        corners = found.bboxes / np.tile(Size.of_shape(sample.ori_shape), 2)
        rows = np.column_stack([np.zeros(len(found)), found.labels, found.scores, corners])
        return [rows, found.masks.astype(bool)] if "masks" in found else [rows]

    def stock_decoder(self, config: Config) -> ListedBoxes:
        return (ListedInstances if _has_masks(config) else ListedBoxes)(score_threshold=0, most_boxes=sys.maxsize)


def _keep_aspect_limits(config: Config, trained_as: StoredConfig, reshaped: bool) -> None:
    """Pad as the weights were scored. Weights without limits get the usual ones if the input has another shape."""
    trained = steps_in(trained_as.get("test_dataloader"), "SmoothStretch")
    limits = trained[0].get("aspect_limits") if trained else None
    if limits or reshaped:
        for step in steps_in(datasets_in(config), "SmoothStretch"):
            step.setdefault("aspect_limits", limits or (1 / HARMLESS_STRETCH, HARMLESS_STRETCH))


def _has_masks(config: Config) -> bool:
    """A stored config has no training pipeline, and its test pipeline need not load the masks."""
    parts = dicts_in([config.model, datasets_in(config)])
    return any(part.get(key) for part in parts for key in ("with_mask", "with_masks", "mask_head"))


def _read_no_more_than_needed(config: Config) -> None:
    """A model that is scored on halved images also trains on them. Large JPEGs then decode several times as fast."""
    pipelines = [dataset.get("pipeline", ()) for dataset in datasets_in(config).values()]
    tiled, smooth = (bool(steps_in(pipelines, step)) for step in ("Tiles", "SmoothStretch"))
    for load in steps_in(pipelines, "LoadUprightImage") if tiled else ():
        load.pop("halves_to", None)
    for pipeline in pipelines:
        match [step for step in pipeline if step["type"] != "LoadAnnotations"]:
            case [{"type": "LoadUprightImage"} as load, {"type": "ZoomCropFlip"}, *_] if tiled:
                load["kept_bytes"] = _KEPT_BYTES
            case [{"type": "LoadUprightImage"} as load, {"type": "ZoomCropFlip", "size": size} as crop, *_] if smooth:
                load["halves_to"] = tuple(round(side / crop.get("min_crop", SMALLEST_CROP)) for side in size)
            case [{"type": "LoadUprightImage"} as load, {"type": "SmoothStretch", "size": size}, *_] if not tiled:
                load["halves_to"] = tuple(size)


def _fit_size_and_epochs(config: Config, data: BoxData) -> None:
    choices = []
    if (budget := config.get("input_pixels")) and not config.get("image_size"):
        size, reason = size_for(data, *budget)
        if config.get("tile") is None and (window := window_for(data, size)):
            choices.append(
                f"At {size} the objects would be too small, so it takes windows of {window}. tile=False overrides that."
            )
            config.tile = tuple(window)
        if config.get("tile"):
            size, reason = TILE_INPUT, "that is for one window"
        config.image_size = tuple(size)
        choices.append(f"The input is {size}: {reason}. --image-size overrides that.")
    if (budget := config.get("training_pixels")) and "train_cfg.max_epochs" not in config.get("overridden", ()):
        size = Size.of_setting(config.get("image_size") or _input_size(config) or COCO_SIZE)
        # An epoch takes one window of each image.
        windows = windows_per_image(data, Size.of_setting(config.tile)) if config.get("tile") else 1
        set_epochs(config, epochs := round(epochs_for(len(data) * windows, size, budget) * windows))
        config.default_hooks.checkpoint.interval *= round(windows)
        choices.append(f"{len(data):,} images of that size get {epochs} epochs. --epochs overrides that.")
    if choices and is_main_process():
        print("\n".join(choices), file=sys.stderr)


def _input_size(config: Config | StoredConfig) -> tuple[int, ...] | None:
    steps = steps_in([config.get("test_dataloader"), config.get("val_dataloader")], "Stretch", "SmoothStretch")
    return tuple(steps[0]["size"]) if steps else None

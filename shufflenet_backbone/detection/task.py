"""Detection, as the commands see it."""

import copy
import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine import Config
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import ListedBoxes, ListedInstances

from ..configs.editing import replace_dataset
from ..configs.parts import datasets_in, dicts_in, steps_in, words
from ..configs.ranges import COUNT, FRACTION
from ..configs.stored import StoredConfig
from ..data.dataset import LabelledImages
from ..errors import InputError
from ..tasks.regions import RegionTask
from ..tasks.shapes import SHAPES, scenes
from ..tasks.task import Task
from . import fitting
from .anchors import COCO_SIZE, ssd_strides
from .augment import SMALLEST_CROP
from .dataset import BoxData
from .reporter import BoxReporter
from .settings import DetectionSettings

META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
_KEPT_BYTES = 400_000_000  # in each worker: decoding a large image costs more than training on a window of it
_DECODING_KEYS = "score_thr nms_pre nms max_per_img"
_DECODING = {"model.test_cfg": _DECODING_KEYS, "model.test_cfg.nms": "iou_threshold"}
_STOCK_DECODING_KEYS = f"{_DECODING_KEYS} min_bbox_size mask_thr_binary"


class DetectionTask(RegionTask[DetectionSettings]):
    """Finding boxes, scored by COCO's mAP."""

    name = "detection"
    settings = DetectionSettings
    dataset = BoxData
    reporter = BoxReporter
    counted = "boxes"
    score = "coco/mAP"
    first_config = "nanodet_shufflenet_v2_custom"
    augmenting_steps = ("ZoomCropFlip",)
    own_models: ClassVar = {
        "SSDLite": {
            **_DECODING,
            "model.train_cfg": "assigner neg_pos_ratio smoothl1_beta",
            "model.train_cfg.assigner": "pos_iou_thr neg_iou_thr",
        },
        "AnchorFreeDetector": {**_DECODING, "model.train_cfg": "assigner"},
    }
    stock_sections: ClassVar = {
        "model.train_cfg": "assigner sampler allowed_border pos_weight",
        "model.test_cfg": _STOCK_DECODING_KEYS,
        "model.test_cfg.rpn": _STOCK_DECODING_KEYS,
        "model.test_cfg.rcnn": _STOCK_DECODING_KEYS,
    }
    nested_ranges: ClassVar = {
        **dict.fromkeys(words("score_thr iou_threshold pos_iou_thr neg_iou_thr"), FRACTION),
        **dict.fromkeys(words("max_per_img nms_pre"), COUNT),
    }
    text_keys = ("ann_file", "image_dir")
    safe_types = Task.safe_types | words(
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

    def smallest_batch(self, model: Mapping[str, Any]) -> int:
        return 2 if model["type"] == "SSDLite" else 1

    def _adopt_stock_data(self, recipe: Config, any_dataset: bool) -> None:
        datasets = datasets_in(recipe)
        is_panoptic = any(step.get("with_seg") for step in dicts_in(datasets))
        if is_panoptic:
            return
        with_masks = _has_masks(recipe)
        for loader, stock in datasets.items():
            if stock["type"] == "CocoDataset" or (any_dataset and stock["type"] != "BoxData"):
                files = {} if any_dataset else _files_of(stock)
                _adopt_loader(recipe, loader, files, with_masks)

    def fit(
        self, settings: DetectionSettings, recipe: Config, train: LabelledImages, started_from: StoredConfig
    ) -> DetectionSettings:
        assert isinstance(train, BoxData)
        settings = super().fit(settings, recipe, train, started_from)
        settings = fitting.choose_mirroring(settings, recipe, train)
        settings = fitting.choose_size(settings, train)
        settings = fitting.choose_epochs(settings, recipe, train)
        settings = fitting.choose_aspect_limits(settings, recipe, train)
        if recipe.model.type == "SSDLite" and settings.fitted_anchors:
            # A checkpoint's box layers were trained for its own anchors.
            settings = replace(settings, anchors=fitting.stored_anchors(started_from, self.safe_types))
            if settings.anchors is None:
                settings = fitting.choose_anchors(settings, recipe, train)
        return fitting.remark_on_sizes(settings, recipe, train)

    def fit_to_split(self, settings: DetectionSettings, recipe: Config, data: LabelledImages) -> DetectionSettings:
        assert isinstance(data, BoxData)
        return fitting.make_room_for_boxes(settings, recipe, data)

    def inherit(self, settings: DetectionSettings, recipe: Config, trained_as: StoredConfig) -> DetectionSettings:
        settings = super().inherit(settings, recipe, trained_as)
        settings = fitting.inherit_box_limits(settings, recipe, trained_as)
        settings = fitting.inherit_aspect_limits(settings, recipe, trained_as)
        has_own_anchors = any(".anchor_generator" in key for key in settings.overridden)
        if recipe.model.type == "SSDLite" and not has_own_anchors:
            settings = replace(settings, anchors=fitting.stored_anchors(trained_as, self.safe_types))
        return replace(settings, trained_size=fitting.input_size_in(trained_as))

    def _write_data(self, config: Config, settings: DetectionSettings) -> None:
        super()._write_data(config, settings)
        datasets = datasets_in(config)
        for step in steps_in(datasets, "ZoomCropFlip"):
            if settings.mosaic is not None:
                step["mosaic"] = settings.mosaic
            if settings.window:
                step["window"] = tuple(settings.window)
        if settings.aspect_limits:
            for step in steps_in(datasets, "SmoothStretch"):
                step.setdefault("aspect_limits", settings.aspect_limits)
        _decode_no_more_than_needed(config)

    def _write_model(self, config: Config, settings: DetectionSettings) -> None:
        super()._write_model(config, settings)
        if self.is_own_model(config.model):
            nms_type = config.model.test_cfg.nms.get("type", "nms")
            if nms_type != "nms":
                raise InputError(f"{config.model.type} has only plain NMS; got model.test_cfg.nms.type={nms_type!r}")
        config.merge_from_dict(dict(settings.box_limits))
        if settings.anchors:
            config.model.bbox_head.anchor_generator = copy.deepcopy(settings.anchors)
        if config.model.type == "SSDLite":
            _spread_anchors_over_input(config, settings.trained_size)

    def _write_training(self, config: Config, settings: DetectionSettings) -> None:
        super()._write_training(config, settings)
        if settings.epochs_per_save != 1:
            config.default_hooks.checkpoint.interval *= settings.epochs_per_save
        for metric in steps_in(config.get("val_evaluator"), "BoxMetric"):
            metric.setdefault("choose_threshold", True)

    def thresholds_from(self, figures: Mapping[str, float]) -> dict[str, object]:
        chosen = [value for name, value in figures.items() if name.endswith("/score_threshold") and value <= 1]
        return dict(score_threshold=chosen[0]) if chosen else {}

    def write_demo(self, root: Path) -> None:
        (root / "annotations").mkdir(parents=True)
        _write_demo_split(root, "train", count=320)
        _write_demo_split(root, "val", count=48)

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        instances = sample.pred_instances.cpu().numpy()
        corners = instances.bboxes / np.tile(Size.of_shape(sample.ori_shape), 2)
        rows = np.column_stack([np.zeros(len(instances)), instances.labels, instances.scores, corners])
        if "masks" in instances:
            return [rows, instances.masks.astype(bool)]
        return [rows]

    def stock_decoder(self, config: Config) -> ListedBoxes:
        kind = ListedInstances if _has_masks(config) else ListedBoxes
        return kind(score_threshold=0, most_boxes=sys.maxsize)


def _has_masks(config: Config) -> bool:
    """Return whether the model gives each object a mask. A stored config shows that only in the model itself."""
    parts = dicts_in([config.model, datasets_in(config)])
    return any(part.get(key) for part in parts for key in ("with_mask", "with_masks", "mask_head"))


def _files_of(coco_dataset: Mapping[str, Any]) -> dict[str, object]:
    """Return the arguments that make ``BoxData`` read the same files as a stock ``CocoDataset``."""
    files = dict(ann_file=coco_dataset["ann_file"])
    image_dir = coco_dataset.get("data_prefix", {}).get("img")
    if image_dir is not None:
        files["image_dir"] = image_dir
    return files


def _adopt_loader(recipe: Config, loader: str, files: Mapping[str, object], with_masks: bool) -> None:
    """Give a stock loader our data set, and its evaluator our metrics."""
    arguments = dict(files, with_masks=True) if with_masks else files
    pipeline = replace_dataset(recipe, loader, "BoxData", **arguments)["pipeline"]
    for step in steps_in([pipeline, recipe.get("custom_hooks")], "LoadAnnotations"):
        step.pop("poly2mask", None)  # our masks are runs, whatever they were drawn from
    if loader == "train_dataloader":
        return
    box_metric = dict(type="BoxMetric", per_class=loader == "test_dataloader")
    evaluator = loader.replace("dataloader", "evaluator")
    recipe[evaluator] = [box_metric, dict(type="OutlineMetric")] if with_masks else box_metric
    for_the_metrics = ("truth", "instances") if with_masks else ("truth",)
    for step in steps_in(pipeline, "PackDetInputs"):
        step["meta_keys"] = (*step.get("meta_keys", META_KEYS), *for_the_metrics)


def _decode_no_more_than_needed(config: Config) -> None:
    """Let large JPEGs decode at a fraction of their size, in training only if the model is scored on such images."""
    pipelines = [dataset.get("pipeline", ()) for dataset in datasets_in(config).values()]
    is_tiled = bool(steps_in(pipelines, "Tiles"))
    is_scored_halved = bool(steps_in(pipelines, "SmoothStretch"))
    if is_tiled:
        for loading in steps_in(pipelines, "LoadUprightImage"):
            loading.pop("halves_to", None)
    for pipeline in pipelines:
        steps = [step for step in pipeline if step["type"] != "LoadAnnotations"]
        if len(steps) < 2 or steps[0]["type"] != "LoadUprightImage":
            continue
        loading, resizing = steps[:2]
        if resizing["type"] == "ZoomCropFlip" and is_tiled:
            loading["kept_bytes"] = _KEPT_BYTES
        elif resizing["type"] == "ZoomCropFlip" and is_scored_halved and "size" in resizing:
            smallest_crop = resizing.get("min_crop", SMALLEST_CROP)
            loading["halves_to"] = tuple(round(side / smallest_crop) for side in resizing["size"])
        elif resizing["type"] == "SmoothStretch" and not is_tiled and "size" in resizing:
            loading["halves_to"] = tuple(resizing["size"])


def _spread_anchors_over_input(config: Config, trained_size: tuple[int, ...] | None) -> None:
    """Change SSD's usual strides to suit the input's size. Strides of the user's own are left alone."""
    size = fitting.input_size_in(config)
    if size is None or size == trained_size:
        return
    for anchors in steps_in(config.model, "SSDAnchorGenerator"):
        strides = [tuple(stride) if isinstance(stride, list) else stride for stride in anchors["strides"]]
        usual_strides = [ssd_strides(known, len(strides)) for known in (COCO_SIZE, trained_size or COCO_SIZE)]
        if strides in usual_strides:
            anchors["strides"] = ssd_strides(size, len(strides))


def _write_demo_split(root: Path, split: str, count: int) -> None:
    folder = root / f"{split}2017"
    folder.mkdir()
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, scene in enumerate(scenes(split, count, side=320, grid=2)):
        file_name = f"{image_id:04}.jpg"
        scene.image.save(folder / file_name, quality=90)
        images.append(dict(id=image_id, file_name=file_name, width=320, height=320))
        for box, label in zip(scene.boxes, scene.labels, strict=True):
            ids = dict(id=len(annotations) + 1, image_id=image_id, category_id=label + 1)
            annotations.append(dict(ids, bbox=box, area=box[2] * box[3], iscrowd=0))
    categories = [dict(id=label + 1, name=name) for label, name in enumerate(SHAPES)]
    content = json.dumps(dict(images=images, annotations=annotations, categories=categories))
    (root / "annotations" / f"instances_{split}2017.json").write_text(content)

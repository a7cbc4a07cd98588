"""Configs from files, which are code and trusted, and from checkpoints, which are data and are not."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..compat.config_paths import SHIPPED_CONFIGS
from ..data.configs import datasets_in, dicts_in
from ..errors import InputError
from ..weights.files import Checkpoint
from ..weights.variants import pruned_bottlenecks

# What a checkpoint's config may build. None of these evaluates text, imports by name, or opens a file.
SAFE_TYPES = frozenset(
    """
    ShuffleNet ShuffleClassifier SSDLite SSDLiteHead ListedAnchors LiteSegmentor LiteHead HardPixelLoss StackPixels
    AnchorFreeDetector PerCellHead LitePAN DynamicSoftLabelAssigner
    BoxData ClassFolders MaskData BoxMetric TopAccuracy MaskMetric DefaultSampler
    LoadUprightImage LoadMask Stretch CentreCrop LimitSize PackLabel
    BN BN2d SyncBN GN ReLU ReLU6 LeakyReLU PReLU ELU GELU HSwish SiLU Swish
    Constant Normal TruncNormal Xavier Kaiming
    SingleStageDetector RetinaNet FasterRCNN FCOS ATSS GFL FPN PAFPN SSDNeck
    SSDHead RetinaHead RPNHead FCOSHead ATSSHead GFLHead StandardRoIHead Shared2FCBBoxHead SingleRoIExtractor RoIAlign
    AnchorGenerator SSDAnchorGenerator DeltaXYWHBBoxCoder MaxIoUAssigner ATSSAssigner PseudoSampler RandomSampler nms
    CrossEntropyLoss FocalLoss L1Loss SmoothL1Loss IoULoss GIoULoss QualityFocalLoss DistributionFocalLoss DiceLoss
    EncoderDecoder FCNHead UPerHead FPNHead PSPHead ASPPHead DetDataPreprocessor SegDataPreProcessor
    LoadImageFromFile LoadAnnotations Resize Pad PackDetInputs PackSegInputs
    """.split()  # noqa: SIM905
)
_SIZED_STEPS = ("ZoomCropFlip", "Stretch", "RandomCropFlip", "CentreCrop", "ScaleCropFlip")


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob("[!_]*/*.py"))}


def read_config(name: str, options: Mapping[str, Any] | None = None) -> Config:
    """Read a config file, or a shipped config by its name."""
    path, shipped = Path(name), shipped_configs()
    if not path.is_file():
        stem = path.name.removesuffix(".py")
        if stem not in shipped:
            nearest = ", ".join(difflib.get_close_matches(stem, shipped, 3, 0))
            raise InputError(f"{name}: no such config. The nearest shipped ones are {nearest}")
        path = shipped[stem]
    try:
        config = Config.fromfile(path)
    except (SyntaxError, NameError, TypeError, KeyError, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: cannot be read as a config: {error}") from None
    config.merge_from_dict(dict(options or {}))
    if "model" not in config:
        raise InputError(f"{path}: has no `model`")
    if isinstance(config.get("classes"), str):
        config.classes = [config.classes]
    return config


def apply_image_size(config: Config) -> None:
    """Carry a config's ``image_size`` into its pipelines, which an inheriting config could only rewrite whole."""
    if size := config.get("image_size"):
        for step in dicts_in(datasets_in(config)):
            if step.get("type") in _SIZED_STEPS:
                step["size"] = (size, size) if isinstance(size, int) else tuple(size)


def drop_pretrained(model: Any) -> None:
    """A whole checkpoint is about to be loaded, so the files it once started from need not exist."""
    for part in dicts_in(model):
        part.pop("pretrained", None)
        if any(step.get("type") == "Pretrained" for step in dicts_in(part.get("init_cfg"))):
            del part["init_cfg"]


def fit_to_checkpoint(model: Any, checkpoint: Checkpoint) -> None:
    """Prepare a trusted config's model for loading all of a checkpoint, which may have been pruned."""
    drop_pretrained(model)
    if bottlenecks := pruned_bottlenecks(checkpoint["state_dict"]):
        model["backbone"]["bottlenecks"] = bottlenecks


def stored_config(checkpoint: Checkpoint, path: str | Path) -> Config:
    """The model and evaluation parts of a checkpoint's config, once they are known to name only safe types."""
    stored = checkpoint["meta"].get("config")
    if not isinstance(stored, dict) or not {"model", "test_dataloader"} <= stored.keys():
        raise InputError(f"{path}: was not trained by this package, so it has no config; give one with --config")
    parts = {key: stored[key] for key in ("model", "test_dataloader", "test_evaluator") if key in stored}
    parts["test_dataloader"] = {
        key: value for key, value in parts["test_dataloader"].items() if key in ("batch_size", "sampler", "dataset")
    }
    drop_pretrained(parts["model"])
    advice = "If you trust it, give its config file with --config"
    if stored.get("default_scope") not in ("mmdet", "mmseg", "mmengine"):
        raise InputError(f"{path}: its config has the scope {stored.get('default_scope')!r}. {advice}")
    if (fault := _unsafe_part(parts)) is not None:
        raise InputError(f"{path}: its config has {fault}, which a checkpoint may not. {advice}")
    for part in dicts_in(parts):
        for key in ("_scope_", "backend_args", "file_client_args", "label_ids_dir"):
            part.pop(key, None)
    return Config(parts | dict(default_scope=stored["default_scope"]))


def stored_anchors(checkpoint: Checkpoint | None) -> dict[str, Any] | None:
    """The anchor generator of an SSDLite checkpoint, if it is safe to build."""
    stored = checkpoint["meta"].get("config") if checkpoint else None
    heads = [part for part in dicts_in(stored) if part.get("type") == "SSDLiteHead"]
    anchors = heads[0].get("anchor_generator") if heads else None
    if not isinstance(anchors, dict) or _unsafe_part(anchors):
        return None
    return {key: value for key, value in anchors.items() if key != "_scope_"}


def _unsafe_part(value: Any) -> str | None:
    if isinstance(value, dict):
        if "type" in value and str(value["type"]) not in SAFE_TYPES:
            return f"the type {value['type']!r}"
        if isinstance(value.get("class_weight"), str):  # MMSeg would unpickle that path
            return "a file to load"
        value = list(value.values())
    elif not isinstance(value, list | tuple):
        return None if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    elif len(value) == 2 and value[0] in ("type", "_scope_"):  # dict() would make a config of such pairs
        return "a setting written as a pair"
    return next(filter(None, map(_unsafe_part, value)), None)

"""Configs from checkpoints, which are data and are not trusted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..data.configs import dicts_in
from ..errors import InputError
from ..weights.files import Checkpoint
from .configs import drop_pretrained

# What a checkpoint's config may build. None of these evaluates text, imports by name, or opens a file.
SAFE_TYPES = frozenset(
    """
    ShuffleNet ShuffleClassifier SSDLite SSDLiteHead ListedAnchors LiteSegmentor LiteHead HardPixelLoss StackPixels
    AnchorFreeDetector PerCellHead LitePAN DynamicSoftLabelAssigner
    BoxData ClassFolders MaskData BoxMetric TopAccuracy MaskMetric DefaultSampler
    LoadUprightImage LoadMask Stretch CentreCrop Squash LimitSize PackLabel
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
    if (fault := unsafe_part(parts)) is not None:
        raise InputError(f"{path}: its config has {fault}, which a checkpoint may not. {advice}")
    for part in dicts_in(parts):
        for key in ("_scope_", "backend_args", "file_client_args", "label_ids_dir"):
            part.pop(key, None)
    return Config(parts | dict(default_scope=stored["default_scope"]))


def training_data(meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options of the data set that a checkpoint was trained on, if they are known."""
    stored = meta.get("config")
    loader = stored.get("train_dataloader") if isinstance(stored, dict) else None
    return next((part for part in dicts_in(loader) if part.get("split") == "train"), {})


def stored_anchors(checkpoint: Checkpoint | None) -> dict[str, Any] | None:
    """The anchor generator of an SSDLite checkpoint, if it is safe to build."""
    stored = checkpoint["meta"].get("config") if checkpoint else None
    heads = [part for part in dicts_in(stored) if part.get("type") == "SSDLiteHead"]
    anchors = heads[0].get("anchor_generator") if heads else None
    if not isinstance(anchors, dict) or unsafe_part(anchors):
        return None
    return {key: value for key, value in anchors.items() if key != "_scope_"}


def unsafe_part(value: Any) -> str | None:
    """What in a stored value could run code or open a file, in words."""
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
    return next(filter(None, map(unsafe_part, value)), None)

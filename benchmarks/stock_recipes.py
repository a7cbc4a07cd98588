"""Our three networks as one would train them on stock OpenMMLab."""

from pathlib import Path

from mmengine import Config
from mmengine.hub import get_config

from shufflenet_backbone.tasks.reading import read_config

OUR_CONFIGS = dict(
    detection="ssdlite_shufflenet_g2_coco",
    classification="shufflenet_g2_imagenet",
    segmentation="lite_shufflenet_g2_cityscapes",
)
BACKBONE = dict(type="mmpretrain.ShuffleNetV1", groups=2)
STAGE_CHANNELS = (200, 400, 800)


def stock_config(task: str, data: Path) -> Config:
    """Return a stock recipe that has our network in it. It only trains: it neither validates nor saves checkpoints.

    Args:
        task: A key of ``OUR_CONFIGS``.
        data: The task's data set, from ``training_data.write_data``.
    """
    if task == "detection":
        config = _detection_config(data)
    elif task == "classification":
        config = _classification_config(data)
    else:
        config = _segmentation_config(data)
    config.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    config.update(test_cfg=None, test_dataloader=None, test_evaluator=None)
    config.update(param_scheduler=None, custom_hooks=[], log_processor={})
    config.train_cfg = dict(by_epoch=True, max_epochs=100)
    config.default_hooks = dict(checkpoint=None)
    return config


def _detection_config(data: Path) -> Config:
    """Return MMDet's SSDLite recipe, with ShuffleNet as its backbone."""
    config = get_config("mmdet::ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py")
    backbone_channels = STAGE_CHANNELS[1:]
    level_channels = (*backbone_channels, 512, 256, 256, 128)
    config.model.backbone = dict(BACKBONE, out_indices=(1, 2))
    config.model.neck.update(in_channels=backbone_channels, out_channels=level_channels)
    config.model.bbox_head.in_channels = level_channels
    config.train_dataloader.dataset = config.train_dataloader.dataset.dataset  # without its RepeatDataset
    config.train_dataloader.dataset.data_root = str(data)
    return config


def _classification_config(data: Path) -> Config:
    """Return mmpretrain's ShuffleNet recipe, with two groups."""
    config = get_config("mmpretrain::shufflenet_v1/shufflenet-v1-1x_16xb64_in1k.py")
    config.model.backbone = BACKBONE
    config.model.head.in_channels = STAGE_CHANNELS[-1]
    pipeline = config.train_dataloader.dataset.pipeline
    config.train_dataloader.dataset = dict(type="CustomDataset", data_root=str(data / "train"), pipeline=pipeline)
    return config


def _segmentation_config(data: Path) -> Config:
    """Return MMSeg's encoder-decoder, preprocessor and pipeline, with the same heads and losses as ours."""
    config = get_config("mmseg::fcn/fcn_r50-d8_4xb2-40k_cityscapes-512x1024.py")
    ours = read_config(OUR_CONFIGS["segmentation"]).model
    for head in (ours.decode_head, *ours.auxiliary_head):
        head.in_channels = [STAGE_CHANNELS[stage] for stage in head.in_index]
        head.loss_stride = 1
    config.model.pretrained = None
    config.model.backbone = dict(BACKBONE, out_indices=(0, 1, 2))
    config.model.decode_head = ours.decode_head
    config.model.auxiliary_head = ours.auxiliary_head
    config.train_dataloader.dataset.data_root = str(data)
    config.train_dataloader.sampler = dict(type="DefaultSampler", shuffle=True)
    return config

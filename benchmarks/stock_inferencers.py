"""One of our checkpoints in MMDet's or MMSeg's own inferencer."""

import contextlib
import io
from pathlib import Path

import torch
from mmengine import Config
from mmengine.infer import BaseInferencer

from shufflenet_backbone.configs.parts import datasets_in
from shufflenet_backbone.tasks.registry import task_of

# These do what ``shufflenet predict`` does. Their arguments are a config, weights, images and a folder to write in.
STOCK_SCRIPTS = dict(
    detection="""
import sys, shufflenet_backbone.detection
from mmdet.apis import DetInferencer
DetInferencer(sys.argv[1], sys.argv[2])(sys.argv[3], out_dir=sys.argv[4], no_save_pred=False)
""",
    segmentation="""
import sys, shufflenet_backbone.segmentation
from mmseg.apis import MMSegInferencer
MMSegInferencer(sys.argv[1], sys.argv[2])(sys.argv[3], out_dir=sys.argv[4])
""",
)


def write_stock_files(checkpoint: Path, folder: Path) -> tuple[Path, Path]:
    """Write the same network with the pipeline, visualiser and palette that a stock inferencer needs.

    Args:
        checkpoint: A detector or a segmenter from ``shufflenet train``.
        folder: Where to write.

    Returns:
        The config's file and the weights' file.
    """
    config = Config(torch.load(checkpoint)["meta"]["config"])
    dataset = datasets_in(config)["test_dataloader"]
    steps_after_loading = [step for step in dataset.pipeline if not step.type.startswith("Load")]
    dataset.pipeline = [dict(type="LoadImageFromFile"), *steps_after_loading]
    is_detector = task_of(config).name == "detection"
    config.visualizer = dict(type="DetLocalVisualizer" if is_detector else "SegLocalVisualizer")
    config_file = folder / "stock.py"
    config.dump(config_file)

    content = torch.load(checkpoint)
    greys = [label * 47 % 256 for label in range(len(config.classes))]
    content["meta"]["dataset_meta"]["palette"] = [(grey, grey, grey) for grey in greys]
    weights_file = folder / "stock.pth"
    torch.save(content, weights_file)
    return config_file, weights_file


def stock_inferencer(task: str, checkpoint: Path, folder: Path) -> BaseInferencer:
    """Return the task's stock inferencer, which is called with an image's path.

    Args:
        task: ``"detection"`` or ``"segmentation"``.
        checkpoint: A model for that task from ``shufflenet train``.
        folder: Where to write the inferencer's files.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        # Only the library that is needed gets imported.
        if task == "detection":
            from mmdet.apis import DetInferencer as Inferencer
        else:
            from mmseg.apis import MMSegInferencer as Inferencer
        config_file, weights_file = write_stock_files(checkpoint, folder)
        inferencer = Inferencer(str(config_file), str(weights_file))
    inferencer.show_progress = False
    return inferencer

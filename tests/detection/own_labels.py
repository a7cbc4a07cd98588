"""Scores that are well above zero even for a detector that has learnt nothing, with pycocotools' answer to compare."""

import json
import shutil

from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def label_with_own_boxes(predictor, files, root):
    """Write a validation split whose labels are some of the predictor's boxes. Return its figures, by pycocotools."""
    (root / "images/val").mkdir(parents=True)
    images, labels, detections = [], [], []
    for image_id, file in enumerate(sorted(files)):
        shutil.copy(file, root / "images/val")
        width, height = Image.open(file).size
        images.append(dict(id=image_id, file_name=file.name, width=width, height=height))
        result = predictor(file)
        for rank, (left, top, right, bottom) in enumerate(result.boxes.tolist()):
            box = [left, top, right - left, bottom - top]
            record = dict(image_id=image_id, category_id=int(result.labels[rank]), bbox=box)
            detections.append(dict(record, score=float(result.scores[rank])))
            if rank % 2 and min(box[2:]) > 2:  # the others count as false
                labels.append(dict(record, id=len(labels) + 1, area=box[2] * box[3], iscrowd=0))
    categories = [dict(id=label, name=name) for label, name in enumerate(predictor.classes)]
    (root / "val.json").write_text(json.dumps(dict(images=images, annotations=labels, categories=categories)))

    truth = COCO(root / "val.json")
    evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    by_class = evaluation.eval["precision"][:, :, :, 0, -1].mean((0, 1))
    figures = {
        f"coco/class/{name}": value for name, value in zip(predictor.classes, by_class, strict=True) if value >= 0
    }
    figures["coco/mAP"] = sum(figures.values()) / len(figures)
    assert 0.1 < figures["coco/mAP"] < 1
    return figures

import json

import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import Expand, MinIoURandomCrop, Resize
from mmdet.models import SSDHead
from mmdet.structures.bbox import HorizontalBoxes, bbox_overlaps
from mmengine.dataset import Compose
from mmengine.registry import MODELS, TASK_UTILS, init_default_scope
from mmengine.structures import InstanceData

from shufflenet_backbone.data.formats.coco import Coco
from shufflenet_backbone.data.problems import Problems
from shufflenet_backbone.data.tree import Tree
from shufflenet_backbone.detection.anchors import fit_anchors
from shufflenet_backbone.detection.augment import ZoomCropFlip
from shufflenet_backbone.detection.matching import match_anchors
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_runtime.geometry import Size
from tests.support import scores, succeed

META = dict(img_shape=(320, 320), pad_shape=(320, 320), ori_shape=(480, 640), scale_factor=(0.5, 2 / 3))


@pytest.fixture
def head():
    init_default_scope("mmdet")
    options = {"model.bbox_head.num_classes": 5, "model.backbone.widen_factor": 0.25}
    options["model.train_cfg"] = dict(allowed_border=-1, pos_weight=-1, assigner=dict(gt_max_assign_all=False))
    return MODELS.build(read_config("ssdlite_shufflenet_g2_coco", options).model).bbox_head


def head_outputs(images):
    return [
        [torch.randn(images, 6 * values, side, side, requires_grad=True) for side in (20, 10, 5, 3, 2, 1)]
        for values in (6, 4)
    ]


def instances(count):
    corners = torch.rand(count, 2) * 200
    return InstanceData(
        bboxes=torch.cat([corners, corners + 5 + torch.rand(count, 2) * 115], 1), labels=torch.randint(0, 5, (count,))
    )


@pytest.mark.parametrize("seed", range(3))
def test_loss_and_gradients_equal_mmdets(head, seed):
    torch.manual_seed(seed)
    logits, deltas = head_outputs(3)
    arguments = logits, deltas, [instances(count) for count in (1, 30, 4)], [META] * 3
    ours = head.loss_by_feat(*arguments)
    theirs = {name: sum(part.sum() for part in parts) for name, parts in SSDHead.loss_by_feat(head, *arguments).items()}
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(sum(loss.values()), logits + deltas) for loss in (ours, theirs)))


def test_the_loss_reads_nothing_back_from_the_device(head):
    """Tensors on the meta device have no values, so any such read raises."""
    logits, deltas = ([level.to("meta") for level in levels] for levels in head_outputs(2))
    truths = [
        InstanceData(bboxes=torch.empty(n, 4, device="meta"), labels=torch.empty(n, dtype=int, device="meta"))
        for n in (3, 0)
    ]
    assert head.loss_by_feat(logits, deltas, truths, [META] * 2, truths)["loss_cls"].is_meta


def test_an_image_without_boxes_teaches_background(head):
    losses = head.loss_by_feat(*head_outputs(2), [instances(0)] * 2, [META] * 2)
    assert losses["loss_cls"] > 0
    assert losses["loss_bbox"] == 0


def test_anchors_inside_a_crowd_are_not_background():
    anchors, crowd = (
        torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]]),
        InstanceData(bboxes=torch.tensor([[0.0, 0, 40, 40]])),
    )
    assert match_anchors(anchors, [instances(0)], [crowd], 0.5, 0.5).negative.tolist() == [[False, True]]


def test_decoding_equals_mmdets(head):
    logits, deltas = ([level.detach() for level in levels] for levels in head_outputs(2))
    head.test_cfg.update(score_thr=0.6, min_bbox_size=0)  # under nms_pre, which MMDet applies to each level
    theirs = head.predict_by_feat(logits, deltas, batch_img_metas=[META] * 2, rescale=True)
    for image, expected in enumerate(theirs):
        ours = head.decoder()([level[image].numpy() for level in logits + deltas], Size(320, 320), Size(640, 480))
        assert len(ours.labels) > 50
        assert ours.labels.tolist() == expected.labels.tolist()
        np.testing.assert_allclose(ours.boxes, expected.bboxes, atol=1e-3)


def test_fitted_anchors_cover_small_and_large_boxes():
    sizes = np.concatenate([np.random.uniform(14, 20, (30, 2)), np.random.uniform(100, 160, (900, 2))])
    generator = TASK_UTILS.build(fit_anchors(sizes, 9))
    anchors = torch.cat(generator.grid_priors([(320 // s, 320 // s) for s, _ in generator.strides], device="cpu"))
    corners = np.random.uniform(0, 150, sizes.shape)
    best = bbox_overlaps(torch.tensor(np.hstack([corners, corners + sizes])).float(), anchors).amax(1)
    assert generator.strides[0] == (8, 8)
    assert min(best[:30].mean(), best[30:].mean()) > 0.55


def scene():
    image, boxes = (np.zeros((90, 120, 3), np.uint8), np.array([[20, 15, 70, 60], [80, 40, 110, 80]], np.float32))
    for channel, (x1, y1, x2, y2) in enumerate(boxes.astype(int)):
        image[y1:y2, x1:x2, channel] = 255
    return dict(
        img=image,
        img_shape=(90, 120),
        gt_bboxes=boxes,
        gt_bboxes_labels=np.arange(2),
        gt_ignore_flags=np.zeros(2, bool),
    )


def test_boxes_stay_on_their_pixels():
    augment = ZoomCropFlip((128, 96), flip_vertical=0.5)
    for _ in range(200):
        sample = augment(scene())
        assert len(sample["gt_bboxes"])
        for box, label in zip(sample["gt_bboxes"], sample["gt_bboxes_labels"], strict=True):
            rows, columns = np.nonzero(sample["img"][..., label] > 140)
            assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(box, abs=1.2)


def test_box_sizes_vary_as_in_mmdet():
    stock = Compose([Expand(), MinIoURandomCrop(), Resize(scale=(64, 64))])
    theirs = [
        stock(scene() | dict(gt_bboxes=HorizontalBoxes(scene()["gt_bboxes"])))["gt_bboxes"].numpy() for _ in range(400)
    ]
    ours = [ZoomCropFlip((64, 64))(scene())["gt_bboxes"] for _ in range(2000)]
    sides = [np.log(boxes[:, 2:] - boxes[:, :2]) for boxes in map(np.concatenate, (ours, theirs))]
    assert np.quantile(sides[0], [0.1, 0.5, 0.9]) == pytest.approx(np.quantile(sides[1], [0.1, 0.5, 0.9]), abs=0.2)
    assert np.mean(list(map(len, ours))) == pytest.approx(np.mean(list(map(len, theirs))), abs=0.1)


def test_the_metric_reproduces_the_coco_apis_example(real_data):
    folder = real_data / "cocoeval"
    file = folder / "instances_val2014_100.json"
    truth, content = Coco(Tree(folder)).parse(str(file), Problems()), json.loads(file.read_text())
    ids = sorted(category["id"] for category in content["categories"])
    detections = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    metric, results = BoxMetric(), []
    metric.dataset_meta = dict(classes=truth.classes)
    for index, image in sorted(enumerate(content["images"]), key=lambda pair: pair[1]["id"]):
        own = [each for each in detections if each["image_id"] == image["id"]]
        boxes = np.reshape([each["bbox"] for each in own], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
        found = (np.array([each["score"] for each in own]), np.array([ids.index(each["category_id"]) for each in own]))
        results.append((truth.boxes[truth.boxes["image"] == index], boxes, *found))
    published = (folder / "val2014_fake_eval_res.txt").read_text().split("type=bbox")[1].splitlines()[3:15]
    names = "mAP mAP_50 mAP_75 mAP_s mAP_m mAP_l AR_1 AR_10 AR_100 AR_s AR_m AR_l"
    expected = {name: float(line.split()[-1]) for name, line in zip(names.split(), published, strict=True)}
    found = metric.compute_metrics(results)
    assert 0.005 < found.pop("mAP_stderr") < 0.05
    assert found == pytest.approx(expected, abs=6e-4)


def test_the_coco_recipe_runs_on_real_coco(real_data, tmp_path):
    options = "--cfg-options", "model.backbone.widen_factor=0.25", "train_dataloader.batch_size=8"
    flags = "--data-root", real_data / "coco", "--epochs", 1, "--work-dir", tmp_path
    succeed("train", "ssdlite_shufflenet_g2_coco", *flags, *options)
    assert "coco/class/person" in scores(tmp_path / "best.pth", tmp_path)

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
from PIL import Image, ImageDraw

from shufflenet_backbone import Predictor
from shufflenet_backbone.data.formats.coco import Coco
from shufflenet_backbone.data.problems import Problems
from shufflenet_backbone.data.tree import Tree
from shufflenet_backbone.detection.anchors import fit_anchors
from shufflenet_backbone.detection.augment import ZoomCropFlip
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.handedness import is_handed_name, reason_not_to_mirror
from shufflenet_backbone.detection.matching import match_anchors
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_runtime.geometry import Size
from tests.detection.own_labels import label_with_own_boxes
from tests.support import photo, scores, succeed, write_yolo_photos

META = dict(img_shape=(320, 320), pad_shape=(320, 320), ori_shape=(480, 640), scale_factor=(0.5, 2 / 3))


@pytest.fixture
def head():
    init_default_scope("mmdet")
    options = {"model.bbox_head.num_classes": 5, "model.backbone.widen_factor": 0.25}
    options["model.train_cfg"] = dict(allowed_border=-1, pos_weight=-1, assigner=dict(gt_max_assign_all=False))
    return MODELS.build(read_config("ssdlite_shufflenet_g2_coco", options).model).bbox_head


def head_outputs(image_count, device="cpu"):
    """Return random logits and deltas for each of SSD's six levels, with six anchors to a cell."""

    def maps(values_per_anchor):
        shapes = [(image_count, 6 * values_per_anchor, side, side) for side in (20, 10, 5, 3, 2, 1)]
        return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]

    return maps(6), maps(4)


def instances(count):
    corners = torch.rand(count, 2) * 200
    sizes = 5 + torch.rand(count, 2) * 115
    return InstanceData(bboxes=torch.cat([corners, corners + sizes], 1), labels=torch.randint(0, 5, (count,)))


@pytest.mark.parametrize("seed", range(3))
def test_loss_and_gradients_equal_mmdets(head, seed):
    torch.manual_seed(seed)
    logits, deltas = head_outputs(3)
    truths = [instances(count) for count in (1, 30, 4)]
    ours = head.loss_by_feat(logits, deltas, truths, [META] * 3)
    by_image = SSDHead.loss_by_feat(head, logits, deltas, truths, [META] * 3)
    theirs = {name: sum(loss.sum() for loss in losses) for name, losses in by_image.items()}
    torch.testing.assert_close(ours, theirs)

    our_gradients = torch.autograd.grad(sum(ours.values()), logits + deltas)
    their_gradients = torch.autograd.grad(sum(theirs.values()), logits + deltas)
    torch.testing.assert_close(our_gradients, their_gradients)


def test_the_loss_reads_nothing_back_from_the_device(head):
    """Tensors on the meta device have no values, so any such read raises."""
    logits, deltas = head_outputs(2, device="meta")
    truths = [instances(count).to("meta") for count in (3, 0)]
    assert truths[0].bboxes.is_meta
    assert head.loss_by_feat(logits, deltas, truths, [META] * 2, truths)["loss_cls"].is_meta


def test_an_image_without_boxes_teaches_background(head):
    losses = head.loss_by_feat(*head_outputs(2), [instances(0)] * 2, [META] * 2)
    assert losses["loss_cls"] > 0
    assert losses["loss_bbox"] == 0


def test_anchors_inside_a_crowd_are_not_background():
    anchors = torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]])
    crowd = InstanceData(bboxes=torch.tensor([[0.0, 0, 40, 40]]))
    assert match_anchors(anchors, [instances(0)], [crowd], 0.5, 0.5).negative.tolist() == [[False, True]]


@torch.no_grad()
def test_decoding_equals_mmdets(head):
    logits, deltas = head_outputs(2)
    head.test_cfg.update(score_thr=0.6, min_bbox_size=0)  # under nms_pre, which MMDet applies to each level
    theirs = head.predict_by_feat(logits, deltas, batch_img_metas=[META] * 2, rescale=True)
    for image, expected in enumerate(theirs):
        maps = [level[image].numpy(force=True) for level in logits + deltas]
        ours = head.decoder()(maps, Size(320, 320), Size(640, 480))
        assert len(ours.labels) > 50
        assert ours.labels.tolist() == expected.labels.tolist()
        np.testing.assert_allclose(ours.boxes, expected.bboxes, atol=1e-3)


def test_fitted_anchors_cover_small_and_large_boxes():
    sizes = np.concatenate([np.random.uniform(14, 20, (30, 2)), np.random.uniform(100, 160, (900, 2))])
    generator = TASK_UTILS.build(fit_anchors(sizes, 9))
    map_sizes = [(320 // stride, 320 // stride) for stride, _ in generator.strides]
    anchors = torch.cat(generator.grid_priors(map_sizes, device="cpu"))
    corners = np.random.uniform(0, 150, sizes.shape)
    boxes = torch.tensor(np.hstack([corners, corners + sizes])).float()
    best_ious = bbox_overlaps(boxes, anchors).amax(1)
    assert generator.strides[0] == (8, 8)
    assert best_ious[:30].mean() > 0.55
    assert best_ious[30:].mean() > 0.55


def scene():
    """Return a sample with two boxes, each filled in on the channel that its label numbers."""
    image = np.zeros((90, 120, 3), np.uint8)
    boxes = np.array([[20, 15, 70, 60], [80, 40, 110, 80]], np.float32)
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
    def size_quantiles(boxes_of_images):
        boxes = np.concatenate(boxes_of_images)
        return np.quantile(np.log(boxes[:, 2:] - boxes[:, :2]), [0.1, 0.5, 0.9])

    def mean_count(boxes_of_images):
        return np.mean([len(boxes) for boxes in boxes_of_images])

    stock = Compose([Expand(), MinIoURandomCrop(), Resize(scale=(64, 64))])
    theirs = []
    for _ in range(400):
        sample = scene()
        sample["gt_bboxes"] = HorizontalBoxes(sample["gt_bboxes"])
        theirs.append(stock(sample)["gt_bboxes"].numpy())
    ours = [ZoomCropFlip((64, 64))(scene())["gt_bboxes"] for _ in range(2000)]
    assert size_quantiles(ours) == pytest.approx(size_quantiles(theirs), abs=0.2)
    assert mean_count(ours) == pytest.approx(mean_count(theirs), abs=0.1)


@pytest.mark.parametrize("name", ["left_hand", "LeftHand", "turnleft", "RIGHT", "glove-L", "left2", "CCW", "b"])
def test_a_name_with_a_word_for_a_side_is_handed(name):
    assert is_handed_name(name)


@pytest.mark.parametrize("name", ["upright", "bright", "Copyright", "cleft", "yeast", "RBC", "rücken"])
def test_a_word_that_only_looks_like_a_side_is_not_handed(name):
    assert not is_handed_name(name)


@pytest.mark.parametrize(("letters", "safe"), [("bd", False), ("AT", True)])
def test_classes_that_swap_in_a_mirror_are_noticed_among_clutter(letters, safe, tmp_path):
    """The letters are so faint that a mirror leaves many of them as like their class as before."""

    def picture(number):
        background = Image.fromarray(photo(number))
        lettered = background.copy()
        centre = np.random.default_rng(number).uniform(28, 36, 2).tolist()
        ImageDraw.Draw(lettered).text(centre, letters[number % 2], "white", anchor="mm", font_size=44, stroke_width=2)
        return Image.blend(background, lettered, 0.35)

    write_yolo_photos(tmp_path, lambda number: f"{number % 2} .5 .5 .8 .8", "names: [one, two]", picture, (200, 0))
    assert (reason_not_to_mirror(BoxData(data_root=tmp_path)) is None) == safe


def test_the_metric_reproduces_the_coco_apis_example(real_data):
    folder = real_data / "cocoeval"
    file = folder / "instances_val2014_100.json"
    truth = Coco(Tree(folder)).parse(str(file), Problems())
    content = json.loads(file.read_text())
    category_ids = sorted(category["id"] for category in content["categories"])
    all_detections = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())

    results = []
    for index, image in sorted(enumerate(content["images"]), key=lambda pair: pair[1]["id"]):
        detections = [detection for detection in all_detections if detection["image_id"] == image["id"]]
        boxes = np.reshape([detection["bbox"] for detection in detections], (-1, 4)).astype(float)
        boxes[:, 2:] += boxes[:, :2]
        box_scores = np.array([detection["score"] for detection in detections])
        labels = np.array([category_ids.index(detection["category_id"]) for detection in detections])
        results.append((truth.boxes[truth.boxes["image"] == index], boxes, box_scores, labels))
    metric = BoxMetric()
    metric.dataset_meta = dict(classes=truth.classes)
    figures = metric.compute_metrics(results)

    published = (folder / "val2014_fake_eval_res.txt").read_text().split("type=bbox")[1].splitlines()[3:15]
    names = "mAP mAP_50 mAP_75 mAP_s mAP_m mAP_l AR_1 AR_10 AR_100 AR_s AR_m AR_l"
    expected = {name: float(line.split()[-1]) for name, line in zip(names.split(), published, strict=True)}
    assert 0.005 < figures.pop("mAP_stderr") < 0.05
    assert figures == pytest.approx(expected, abs=6e-4)


def test_the_coco_recipe_runs_on_real_coco(real_data, tmp_path):
    options = "--cfg-options", "model.backbone.widen_factor=0.25", "train_dataloader.batch_size=8"
    flags = "--data-root", real_data / "coco", "--epochs", 1, "--work-dir", tmp_path
    succeed("train", "ssdlite_shufflenet_g2_coco", *flags, *options)
    predictor = Predictor(tmp_path / "best.pth", engine="torch", score_threshold=0)
    photos = sorted((real_data / "coco/val2017").iterdir())[:6]
    wanted = label_with_own_boxes(predictor, photos, tmp_path / "own")
    flags = "--data-root", tmp_path / "own", "--engine", "torch", "--cfg-options", "model.test_cfg.score_thr=0"
    figures = scores(tmp_path / "best.pth", tmp_path, *flags)
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted, abs=0.01)
